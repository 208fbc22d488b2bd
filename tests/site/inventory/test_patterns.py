from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodeproof.errors import InputError
from nodeproof.site.inventory.files import load_inventory
from nodeproof.site.inventory.patterns import select

HOSTS = "fd00::1\n[login]\nhead\n[cn]\ncn[01-04]\n[gpu]\ngpu[1-3]\n[rack]\ncn01\ngpu1\n[compute:children]\ncn\ngpu\n"


@pytest.fixture
def inventory(bench):
    bench.write({"hosts": HOSTS, "retry": "# failed\ncn02\nhead\n"})
    return load_inventory([Path("hosts")])


@pytest.mark.parametrize(
    ("pattern", "hosts"),
    [
        ("*", "fd00::1 head cn01 cn02 cn03 cn04 gpu1 gpu2 gpu3"),
        ("gpu2, head", "head gpu2"),
        ("login:rack", "head cn01 gpu1"),
        ("compute:&rack:!gpu", "cn01"),
        ("!gpu:rack", "cn01"),
        ("!compute", "fd00::1 head"),
        ("ungrouped,!fd00::1", ""),
        ("log*", "head"),
        ("a*", ""),
        ("cn0[13]*", "cn01 cn03"),
        ("cn[02-03]*", "cn02 cn03"),
        ("~(?:cn0|gpu)2", "cn02 gpu2"),
        ("cn[01-02,04]", "cn01 cn02 cn04"),
        ("cn[03-09]", "cn03 cn04"),
        ("cn[01:02]", "cn01 cn02"),
        ("cn[02]", "cn02"),
        ("compute[0]", "cn01"),
        ("compute[-1]", "gpu3"),
        ("compute[1:2]", "cn02 cn03"),
        ("compute[5:]", "gpu2 gpu3"),
        ("cn0[!12]", "cn03 cn04"),
        ("[gh]*[!1-3]", "head gpu1 gpu2 gpu3"),
        ("log*[0]", "head"),
        ("@retry", "head cn02"),
    ],
)
def test_selection(inventory, pattern, hosts):
    assert select(inventory, pattern) == hosts.split()


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("all:!haed", "did you mean 'head'"),
        ("", "is empty"),
        ("!", "no host or group"),
        ("cn[07-09]", "no host or group"),
        ("cn[04-01]", "runs backwards"),
        ("cn[01", "unmatched bracket"),
        ("~(", "unterminated"),
        ("gpu[1:2]", "could be positions in the group gpu or the hosts gpu[1-2]"),
        ("all:!login[3]", "outside the group"),
        ("compute[0-1]", "for positions in the group, write compute[0:1]"),
        ("gpu[12]", "outside the group"),
        ("cn0[12]", "no host or group"),
        ("gp*[1]", "could be positions in gp* or the hosts gpu1"),
        ("cn[01\u201304]", "en dash"),
        ("@absent", "cannot be read"),
    ],
)
def test_refusal(inventory, pattern, cause):
    with pytest.raises(InputError) as raised:
        select(inventory, pattern)
    assert cause in str(raised.value)


def test_a_limit_narrows_the_targets_only(bench):
    site = bench.load(limit="compute:!cn02")
    assert (list(site.targets), list(site.everyone)) == (["cn01"], ["head", "cn01", "cn02"])
    assert "leaves no host" in bench.refusal(limit="login:&compute")


def test_a_name_that_is_a_host_and_a_larger_group_is_not_guessed_at(bench):
    bench.write({"hosts": "[login]\nlogin\nlogin2\n[head]\nhead"})
    inventory = load_inventory([Path("hosts")])
    assert select(inventory, "head") == ["head"]
    assert select(inventory, "login[0:]") == ["login", "login2"]
    with pytest.raises(InputError, match="both a host and a group"):
        select(inventory, "login")


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"[]:,!&*?~-01( ", "cn", "gpu", "all", "head"]), max_size=7).map("".join))
@pytest.mark.filterwarnings("error")
def test_any_pattern_selects_hosts_or_is_refused(inventory, pattern):
    try:
        hosts = select(inventory, pattern)
    except InputError as error:
        assert "host pattern" in str(error)
    else:
        assert hosts == [host for host in inventory.hosts if host in hosts]
