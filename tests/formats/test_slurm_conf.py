import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodeproof.formats import FormatError, slurm_conf
from nodeproof.formats.slurm_conf import Setting, with_setting, without_setting
from support import needs

MAIN = "/etc/slurm/slurm.conf"


def parse(text, **included):
    return slurm_conf.parse(MAIN, ({MAIN: text} | {f"/etc/slurm/{name}": each for name, each in included.items()}).get)


def meaning(text):
    conf = parse(text)
    scopes = {None: conf.settings} | conf.partitions | dict(enumerate(conf.nodes))
    return {(scope, key): setting.value for scope, record in scopes.items() for key, setting in record.items()}


def test_grammar():
    conf = parse('A=0\na = 1 B="two words" # C=3\r\nD=x\\#y \\\n  E=a,\\\nb\n')
    assert conf.settings == {
        "a": Setting("1", MAIN, 2),
        "b": Setting("two words", MAIN, 2),
        "d": Setting("x#y", MAIN, 3),
        "e": Setting("a,b", MAIN, 4),
    }


def test_includes_are_inline_and_relative():
    conf = parse("ClusterName=Lab\nA=1\nB=1\ninclude %c\nInclude *.conf\nB=3", lab="A=2\nB=2")
    assert (conf.settings["a"], conf.get("B")) == (Setting("2", "/etc/slurm/lab", 1), "3")
    assert conf.files == [MAIN, "/etc/slurm/lab"]


def test_records_and_their_defaults():
    conf = parse(
        "SlurmctldHost=a(192.0.2.1)\nSlurmctldHost=b\n"
        "PartitionName=early\nPartitionName=DEFAULT State=UP\nPartitionName=default MaxTime=5\n"
        "PartitionName=late MaxTime=9\nPartitionName=late MaxTime=1\n"
        "NodeName=DEFAULT CPUs=4\nNodeName=n[1-2] NodeHostname=cn[01-02]\n"
    )
    assert conf.controllers == ["a", "b"]
    assert "state" not in conf.partitions["early"]
    assert [conf.partitions["late"][key].value for key in ("state", "maxtime")] == ["UP", "9"]
    assert {host: record["cpus"].value for host, record in conf.hosts().items()} == {"cn01": "4", "cn02": "4"}


@pytest.mark.parametrize(
    ("text", "cause"), [("A=1\nwords", "line 2"), ("Include gone", "is missing"), ("Include slurm.conf", "itself")]
)
def test_bad_files(text, cause):
    with pytest.raises(FormatError, match=cause):
        parse(text)


@pytest.mark.parametrize(
    ("before", "partition", "after"),
    [
        ('key = "old"  # why\n', None, "key = new  # why\n"),
        ("#Key=old\nSelectType=x\nA=1", None, "#Key=old\nSelectType=x\nKey=new\nA=1"),
        ("PartitionName=p Key=old", None, "PartitionName=p Key=old\nKey=new\n"),
        ("PartitionName=p \\\n A=1 # why\n", "p", "PartitionName=p \\\n A=1 Key=new # why\n"),
        ("PartitionName=p A=\n", "p", "PartitionName=p Key=new A=\n"),
    ],
)
def test_setting_a_key(before, partition, after):
    assert with_setting(before, "Key", "new", partition) == after


def test_removing_a_key():
    assert without_setting("Key=1 # why\nA=1 Key=2\n", "key") == "#Key=1 # why\nA=1 \n"


@pytest.mark.parametrize("value", ["1\nSlurmUser=x", "1 SlurmUser=x", '1"', "1#", "1\\", ""])
def test_a_value_cannot_add_a_setting(value):
    with pytest.raises(FormatError):
        with_setting("", "Key", value)


KEYS = st.sampled_from(["DefMemPerCPU", "defmempercpu", "SelectType", "State"])
PAIRS = st.tuples(
    st.sampled_from([" ", "\t", " \\\n  "]),
    KEYS,
    st.sampled_from(["=", " = "]),
    st.sampled_from(["1", '"a b"', "a\\#b", "a,\\\nb", "a=b", '""']),
).map("".join)
LINES = st.tuples(
    st.sampled_from(["", "PartitionName=p", "partitionname=q", "NodeName=n"]),
    st.lists(PAIRS, max_size=3).map("".join),
    st.sampled_from(["", "", " # note State=9", " \\\n"]),
).map("".join)
FILES = st.builds(
    lambda lines, newline, end: ("\n".join(lines) + end).replace("\n", newline),
    st.lists(LINES, max_size=5),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "\n"]),
)


@settings(max_examples=400)
@given(FILES, KEYS, st.sampled_from([None, "p"]))
def test_setting_changes_that_key_alone(text, key, partition):
    exists = partition is None or partition in parse(text).partitions
    edited = with_setting(text, key, "new", partition)
    assert meaning(edited) == meaning(text) | ({(partition, key.lower()): "new"} if exists else {})
    assert edited.count("# note State=9") == text.count("# note State=9")
    assert with_setting(edited, key, "new", partition) == edited


@settings(max_examples=400)
@given(FILES, KEYS, st.sampled_from([None, "p"]))
def test_removing_takes_that_key_alone(text, key, partition):
    edited = without_setting(text, key, partition)
    assert meaning(edited) == {
        place: each for place, each in meaning(text).items() if place != (partition, key.lower())
    }
    assert edited.count("# note State=9") == text.count("# note State=9")


def test_real_files_parse_and_take_a_one_line_edit():
    paths = sorted(needs.shared("samples/slurm-conf").rglob("*.conf"))
    assert len(paths) > 20
    for path in paths:
        text = path.read_text()
        # The samples lack some of the files that they include.
        conf = slurm_conf.parse(str(path), lambda name: Path(name).read_text() if Path(name).exists() else "")
        assert set(conf.partitions) == set(re.findall(r"(?im)^PartitionName=(?!default\b)(\S+)", text)), path
        assert bool(conf.hosts()) == bool(re.search(r"(?im)^NodeName=", text)), path
        edited = with_setting(text, "DefMemPerCPU", "4321").splitlines()
        assert [line for line in edited if line not in text.splitlines()] == ["DefMemPerCPU=4321"], path
