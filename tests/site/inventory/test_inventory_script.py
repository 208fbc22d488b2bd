import json
import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodeproof.errors import InputError, Where
from nodeproof.site.inventory.files import load_inventory
from nodeproof.site.inventory.hosts import Inventory
from nodeproof.site.inventory.script import parse_json, read_listing
from support.proofs import eventually


def script(bench, body, start="#!/bin/sh\n"):
    bench.write({"cmdb": f"{start}{body}\n".encode()})
    Path("cmdb").chmod(0o755)
    return [Path("cmdb")]


def printing(answer):
    return f"printf %s {shlex.quote(answer if isinstance(answer, str) else json.dumps(answer))}"


def test_with_meta_it_is_run_once_and_numbers_stay_as_written(bench):
    answer = '{"gpu": ["cn01"], "_meta": {"hostvars": {"cn01": {"cuda": 12.10, "n": 8, "s": "8"}, "other": {}}}}'
    listing = load_inventory(script(bench, f'echo "$*" >> calls; echo noise >&2; {printing(answer)}')).listing()
    assert listing["_meta"]["hostvars"] == {"cn01": {"cuda": "12.10", "n": 8, "s": "8"}}
    assert Path("calls").read_text() == "--list\n"


def test_without_meta_each_host_is_asked_for(bench):
    body = f'case "$*" in --list) {printing({"a": ["x", "y"], "b": ["x"]})};; *x) {printing({"n": 1})};; esac'
    assert load_inventory(script(bench, f'echo "$*" >> calls; {body}')).listing()["_meta"]["hostvars"] == {
        "x": {"n": 1}
    }
    assert Path("calls").read_text() == "--list\n--host x\n--host y\n"


def test_unsafe_and_encrypted_values_keep_their_marks(bench):
    own = {"raw": {"__ansible_unsafe": "{{ 1 + 1 }}"}, "locked": {"__ansible_vault": "$ANSIBLE_VAULT;1.1"}}
    sources = script(bench, printing({"gpu": ["cn01"], "_meta": {"hostvars": {"cn01": own}}}))
    assert load_inventory(sources).listing()["_meta"]["hostvars"] == {"cn01": own}
    assert bench.load(inventories=sources).targets["cn01"].variables["raw"] == "{{ 1 + 1 }}"
    assert "ansible-vault" in bench.refusal("files: {/etc/motd: {content: '{{ locked }}'}}", inventories=sources)


@pytest.mark.parametrize("text", ["cn01\n", "#! do not edit\ncn01\n", "all:\n  hosts:\n    cn01:\n"])
def test_a_plain_file_with_its_x_bit_set_is_read(bench, text):
    assert list(load_inventory(script(bench, text, start="")).hosts) == ["cn01"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (f"{printing({'a': ['x']})}; echo no token >&2; exit 3", "`cmdb --list` exited with 3: no token"),
        ("kill -9 $$", "ended by signal 9"),
        ("true", "its answer to --list is empty"),
        ("echo Connecting; echo {}", "is not JSON"),
        (r"printf '{\"\377\": []}'", "is not JSON"),
        ("echo []", "must be a JSON object"),
        (printing("[" * 5000), "nested more than"),
        (printing({"a": {"hosts": "x"}}), "the hosts of 'a' must be a list of names"),
        (printing({"a": {"host": ["x"]}}), "none of hosts, vars and children"),
        (printing({"a": ["-v"]}), "'-v' is not a host name"),
        (printing({"a": {"vars": [1]}}), "the vars of 'a' must be a map"),
        (f'[ "$1" = --list ] && {printing({"a": ["x"]})}', "`cmdb --host x` exited with 1"),
        ("exec yes", "printed more than 32 MiB"),
        ("exec yes >&2", "printed more than 32 MiB"),
    ],
    ids=range(14),
)
def test_a_script_that_fails(bench, body, cause):
    with pytest.raises(InputError) as raised:
        load_inventory(script(bench, body))
    assert str(raised.value).startswith("cmdb: ")
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    ("start", "mode", "cause"),
    [
        ("#!/bin/sh\n", 0o644, "chmod +x"),
        ("#!/bin/sh\r\n", 0o755, "Windows line ends"),
        ("\ufeff#!/bin/sh\n", 0o755, "byte order mark"),
        ("#!/absent/python\n", 0o755, "#! line is missing"),
    ],
)
def test_a_script_that_cannot_start(bench, start, mode, cause):
    sources = script(bench, "echo {}", start)
    sources[0].chmod(mode)
    with pytest.raises(InputError) as raised:
        load_inventory(sources)
    assert cause in str(raised.value)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_a_script_that_hangs_is_ended_with_its_children(bench, monkeypatch):
    monkeypatch.setenv("NODEPROOF_INVENTORY_TIMEOUT", "0.5")
    sources = script(bench, "sleep 120 & echo $! > new; mv new child; wait")

    def timed_out_with_a_child():
        with pytest.raises(InputError, match=r"did not end in 0\.5 s; NODEPROOF_INVENTORY_TIMEOUT"):
            load_inventory(sources)
        return Path("child").exists()

    eventually(timed_out_with_a_child)
    eventually(lambda: not is_running(int(Path("child").read_text())))
    monkeypatch.setenv("NODEPROOF_INVENTORY_TIMEOUT", "soon")
    with pytest.raises(InputError, match="must be a number of seconds"):
        load_inventory(sources)


WORDS = st.sampled_from(["all", "a", "b", "hosts", "vars", "children", "_meta", "hostvars", "__ansible_unsafe", ""])
DOCUMENTS = st.recursive(
    WORDS | st.none() | st.booleans() | st.floats(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=200)
@given(st.dictionaries(WORDS, DOCUMENTS, max_size=3))
def test_any_answer_is_read_or_refused(document):
    inventory, where = Inventory(), Where("cmdb")
    try:
        hosts = read_listing(inventory, parse_json(json.dumps(document), "it", where), where)
        assert sorted(inventory.members["all"]) == sorted(hosts)
        assert json.dumps(inventory.listing())
    except InputError as error:
        assert error.where is not None
