import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeproof.formats import sysctl_conf
from nodeproof.formats.sysctl_conf import Assignment
from support import needs

TTL = "net.ipv4.ip_default_ttl"
KERNEL_DEFAULT = "64"
CONTESTS = [
    ([f"{TTL} = 70\n{TTL}=71"], "71"),
    ([f"{TTL} = 70", "net/ipv4/ip_default_ttl = 71"], "71"),
    ([f"{TTL} = 70", "net..ipv4.ip_default_ttl = 71"], "71"),
    ([f"{TTL} = 70\r\n# {TTL} = 71\r\n ; {TTL} = 72\r\n"], "70"),
    ([f"\t-{TTL}\t=\t70 "], "70"),
    ([f"{TTL}\xa0= 70"], None),
    (["net.ipv4.ip_default_t* = 70", "net.ipv4.ip_default_tt? = 71"], "71"),
    ([f"{TTL} = 70", "net.ipv4.ip_default_t* = 71"], "70"),
    (["net.*_default_ttl = 70"], None),
    ([f"net.ipv4.ip_default_t* = 70\n-{TTL}"], None),
    ([f"{TTL} = 70", f"-{TTL}"], None),
]


@pytest.mark.parametrize(("texts", "value"), CONTESTS)
def test_the_winning_value(texts, value):
    files = {str(number): sysctl_conf.parse(text, str(number)) for number, text in enumerate(texts)}
    winner = sysctl_conf.winner(sysctl_conf.key_to_path(TTL), files)
    assert (winner and winner.value) == value


def test_systemd_picks_the_same_winners(lab):
    found = []
    for texts, _ in CONTESTS:
        lab.run("cn01", f"rm -f /etc/sysctl.d/contest*; echo {KERNEL_DEFAULT} > /proc/sys/net/ipv4/ip_default_ttl")
        for number, text in enumerate(texts):
            lab.run("cn01", f"cat > /etc/sysctl.d/contest{number}.conf", stdin=text)
        script = "/lib/systemd/systemd-sysctl /etc/sysctl.d/contest*; cat /proc/sys/net/ipv4/ip_default_ttl"
        found.append(lab.run("cn01", script).stdout.strip())
    assert found == [value or KERNEL_DEFAULT for _, value in CONTESTS]


def test_an_assignment_knows_its_line():
    parsed = sysctl_conf.parse("# a\x0cb\n\nkernel.core_pattern = |/bin/x a=b # c", "f")
    assert parsed == [Assignment("kernel/core_pattern", "|/bin/x a=b # c", "f", 3)]


def test_boot_order_is_by_name_and_etc_masks():
    paths = [
        "/usr/lib/sysctl.d/50-a.conf",
        "/lib/sysctl.d/99-z.conf",
        "/etc/sysctl.d/50-a.conf",
        "/run/sysctl.d/1.conf",
    ]
    assert sysctl_conf.boot_order(paths) == [paths[3], paths[2], paths[1]]


@given(st.lists(st.from_regex(r"[a-z0-9_]{1,5}(\.[0-9]{1,3})?", fullmatch=True), min_size=1, max_size=4))
def test_both_spellings_name_the_same_path(parts):
    path = "/".join(["net", *parts])
    assert sysctl_conf.key_to_path(sysctl_conf.path_to_key(path)) == sysctl_conf.key_to_path(path) == path


def test_a_real_listing():
    text = needs.shared("samples/sysctl/centos7-sysctl-a.txt").read_text()
    parsed = sysctl_conf.parse(text, "f")
    assert len(parsed) == len(text.splitlines())
    assert sysctl_conf.winner("net/ipv4/ip_local_port_range", {"f": parsed}).value == "32768\t60999"
    assert sysctl_conf.winner("net/ipv4/ip_local_reserved_ports", {"f": parsed}).value == ""
