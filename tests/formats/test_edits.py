"""Every editor does what it was asked, changes nothing else, and has nothing to do a second time."""

import ipaddress
import random
import re
import subprocess
from types import SimpleNamespace

import pytest

from nodeproof.agent.nccl_settings import read_conf
from nodeproof.formats import FormatError, hosts_file, hunks, modprobe, mount_options, mount_table, slurm_conf
from nodeproof.formats.firewall import firewalld, iptables
from nodeproof.formats.lines import append_line, comment_out, put_line, split_lines, words
from nodeproof.formats.package_tools import version_lock
from nodeproof.resources import drop_ins, kernel, modules
from nodeproof.resources.firewall import iptables as saved_iptables
from nodeproof.resources.firewall import nftables
from nodeproof.resources.limits import propagation
from nodeproof.resources.nccl import conf
from nodeproof.resources.network import shm
from nodeproof.resources.packages.dnf import Dnf
from nodeproof.resources.rdma import links

NOISE = ["", "# a remark", "  ", "#\xa0\udcff\x0c\u2028 odd", "\t# indented"]


def files(*lines, count=300, noise=NOISE, ends=("\n", "\n", "\r\n")):
    """The same files in every run: these lines and remarks in any order, with or without a last newline."""
    chance = random.Random(str(lines))
    for _ in range(count):
        end = chance.choice(ends)
        yield end.join(chance.choices([*lines, *lines, *noise], k=chance.randrange(8))) + chance.choice([end, end, ""])


def others(text, is_subject):
    return [line.removesuffix("\n") for line in split_lines(text) if not is_subject(line)]


def edited(change, text, is_subject):
    after = change(text)
    assert others(after, is_subject) == others(text, is_subject), (text, after)
    assert change(after) == after, (text, after)
    return after


@pytest.mark.parametrize("point", ["/a", "/", "/a b", "/a\\040", "/a\u2003b"])
def test_an_fstab_entry(point):
    entry = mount_table.Mount("srv:/x y", point, "nfs", ("rw", "hard"))

    def is_its(line):
        return any((each.point.rstrip("/") or "/") == point for each in mount_table.parse(line))

    lines = ("x /a ext4 ro 1 2", "x\t/a/ ext4", "x / ext4 ro 0 1 # b", "y /ab xfs ro", "z /a\\040b xfs ro", "#x /a b c")
    for text in files(*lines, count=100):
        after = edited(lambda text: mount_options.put_fstab_entry(text, entry), text, is_its)
        old, new = ([line for line in split_lines(each) if is_its(line)] for each in (text, after))
        assert mount_table.parse(new[-1]) == [entry]
        assert new[:-1] == old[:-1]
        assert words(new[-1])[4:] == (words(old[-1])[4:] if old else ["0", "0"])


def test_the_size_of_dev_shm():
    lines = (
        "tmpfs /dev/shm tmpfs",
        "a\t/dev/shm/ tmpfs size=1g,nodev 0 0",
        "a /dev/shm\x0btmpfs ro",
        "a /dev/shm2 b c",
    )
    for text in files(*lines, "a /dev/shm tmpfs\xa0b c"):
        after = edited(lambda text: shm._with_size(text, "size=9m", ["rw"]), text, shm._is_shm)
        old, new = ([m for m in mount_table.parse(each) if m.point.rstrip("/") == "/dev/shm"] for each in (text, after))
        assert {mount.option("size") for mount in new} == {"9m"}
        assert ["nodev" in mount.options for mount in new] == (["nodev" in mount.options for mount in old] or [False])


def test_a_name_off_loopback():
    address = ipaddress.ip_address("10.0.0.5")

    def is_own(name):
        return name.lower() in ("cn01", "cn01.example")

    def named(text, wanted):
        return [(each.address, name) for each in hosts_file.entries(text, bool) for name in each.names if wanted(name)]

    lines = ("127.0.0.1 localhost cn01 b # c", "127.0.1.1\tCN01.example cn01", "::1 cn01#d", "10.0.0.5 cn01")
    for text in files(*lines, "10.0.0.6 cn02", "bad cn01", "127.0.0.1 a\rcn01", "127.0.0.1 a\xa0cn01"):
        after = hosts_file.off_loopback(text, is_own, "cn01", address)
        assert {found for found, _ in named(after, is_own)} == {address}, (text, after)
        assert {name.lower() for _, name in named(after, is_own)} >= {name.lower() for _, name in named(text, is_own)}
        assert named(after, lambda name: not is_own(name)) == named(text, lambda name: not is_own(name))
        lines_after = iter(after.split("\n"))
        assert all(line in lines_after for line in others(text, lambda line: "cn01" in line.lower())), (text, after)
        assert hosts_file.off_loopback(after, is_own, "cn01", address) == after


def test_an_nccl_setting():
    for text in files("A=1", "A=new", "B=A=2", "#A=3", " A=4", "AB=5", "A"):
        after = edited(lambda text: conf.with_setting(text, "A", "new"), text, re.compile("(# was: )?A=").match)
        assert read_conf(after) == read_conf(text) | {"A": "new"}


def test_a_line_in_a_drop_in():
    edit = drop_ins.winning_drop_in("/d", "zzz.conf", re.compile("a =").match, "a = 2")
    for text in filter(None, files("a = 1", "a = 2", "ab = 1")):
        assert set(re.findall("(?m)^a =.*", edited(edit.change, text, re.compile("a =").match))) == {"a = 2"}


def test_lifting_a_modules_ban():
    change = modules._without(modprobe.Directive("blacklist", "a_b", ())).change
    lines = (
        "blacklist a-b",
        "blacklist a_b # c",
        "blacklist ab",
        "options a_b c=1",
        "options d \\",
        "blacklist \\",
        "a_b",
    )
    for text in files(*lines, ends=["\n"]):
        kept = [each[:3] for each in modprobe.parse(text) if each[:2] != ("blacklist", "a_b")]
        assert [each[:3] for each in modprobe.parse(change(text))] == kept, text
        assert change(change(text)) == change(text)


@pytest.mark.parametrize("version", ["2-1", None])
def test_a_version_lock(version):
    def is_its(line):
        return (version_lock(line) or [""])[0] == "a"

    change = Dnf.hold(None, "a", version).change
    for text in files("a-0:1-1.*", "0:a-1-1.x86_64", "a-b-0:1-1.*", "!a-0:3-1.*"):
        locks = {version_lock(line) for line in split_lines(edited(change, text, is_its)) if is_its(line)}
        assert locks == ({("a", version)} if version else set())


@pytest.mark.parametrize("setting", ["up", "mtu 9000"])
def test_a_links_setting_at_boot(setting):
    start = links._line_start("ib0")
    is_its = re.compile(re.escape(start) + ("mtu" if "mtu" in setting else "(up|down)")).match
    for text in filter(None, files(f"{start}down", f"{start}mtu 1500", f"{links._line_start('ib01')}up")):
        after = edited(links._persist("ib0", setting)[0].change, text, is_its)
        assert {line for line in split_lines(after) if is_its(line)} == {f"{start}{setting}\n"}


def test_boot_arguments_as_a_shell_then_reads_them():
    chance, start = random.Random(1), ["quiet", "iommu=on", "a-b=1", "console=tty0"]
    for _ in range(12):
        text, expected = "", list(start)
        for word in chance.choices(["iommu=pt", "iommu=off", "iommu", "a_b=2", "console=ttyS0", "quiet"], k=4):
            wanted = chance.random() < 0.7
            change = kernel._settings_edit(kernel._setting(word, wanted)).change
            text = change(text)
            assert change(text) == text
            gone = kernel.like if wanted and not kernel.is_repeatable(word) else kernel.matching
            expected = [each for each in expected if each not in gone(word, expected)] + [word] * wanted
        script = f"GRUB_CMDLINE_LINUX='{' '.join(start)}'\n{text}echo $GRUB_CMDLINE_LINUX $GRUB_CMDLINE_LINUX_DEFAULT"
        assert subprocess.check_output(["sh", "-c", script], text=True).split() == expected, text


def slurm(text):
    return slurm_conf.parse("/a", lambda path: text)


def values(settings, leaving_out=""):
    return {key: each.value for key, each in settings.items() if not (leaving_out and key.startswith(leaving_out))}


def test_a_limit_no_longer_propagates():
    only, but = "PropagateResourceLimits", "PropagateResourceLimitsExcept"
    for own in ("", f"{only}=ALL", f"{only}=MEMLOCK,CORE # a", f"A=1 {only}=MEMLOCK", f"{but}=CORE", f"{but}=NONE"):
        for text in (f"{own}\n{rest}" for rest in files("B=2", "SelectType=a", "NodeName=a CPUs=1", count=20)):
            after = propagation.without_propagation(text, "memlock")
            for item in ("memlock", "core", "nofile"):
                wanted = item != "memlock" and propagation.propagates(slurm(text), item)
                assert propagation.propagates(slurm(after), item) == wanted, (text, after)
            assert values(slurm(after).settings, "propagate") == values(slurm(text).settings, "propagate")
            assert propagation.without_propagation(after, "memlock") == after


def test_a_default_moved_to_its_partitions():
    lines = ("PartitionName=DEFAULT M=1", "PartitionName=default A=1 \\\n m=2 # a", "PartitionName=a", "NodeName=b M=4")
    for text in files(*lines, "PartitionName=b M=3 A=2", "PartitionName=c A=", 'PartitionName=DEFAULT M=""'):
        after = slurm_conf.without_default(text, "M")
        old, new = (
            {name: {k: v for k, v in values(own).items() if v} for name, own in slurm(each).partitions.items()}
            for each in (text, after)
        )
        assert new == old, (text, after)
        assert "m" not in slurm(f"{after}\nPartitionName=last").partitions["last"]
        assert slurm_conf.without_default(after, "M") == after


def test_rules_in_a_saved_iptables_file():
    rule, anchor = "-A INPUT -p tcp --dport 1 -j ACCEPT", "-A INPUT -j DROP"
    for body in files(anchor, "-A INPUT -i lo -j ACCEPT", "-A FORWARD -j DROP", f"# {rule}", count=100):
        for text in (f"*nat\n{anchor}\nCOMMIT\n*filter\n{body}\nCOMMIT", f"*filter\nCOMMIT\n*filter\n{body}\nCOMMIT\n"):
            change = saved_iptables.saved_edit("/a", SimpleNamespace(text=text), 4, [rule], anchor).change
            rules = iptables.rule_lines(text, "INPUT")
            rules.insert(rules.index(anchor) if anchor in rules else len(rules), rule)
            assert iptables.rule_lines(edited(change, text, f"{rule}\n".__eq__), "INPUT") == rules
    assert iptables.rule_lines(iptables.with_rules("*nat\nCOMMIT", [rule]), "INPUT") == [rule]
    with pytest.raises(FormatError, match="no COMMIT"):
        iptables.with_rules("*filter\n", [rule])


def test_rules_in_nftables_conf():
    rule = "add rule inet filter input tcp dport 1 accept"
    for text in files("flush ruleset", rule, nftables._HEADING, "table inet filter {\n}"):
        after = nftables._with_lines(text, [rule], text)
        assert after.startswith(text)
        assert [line for line in after[len(text) :].split("\n") if line not in ("", nftables._HEADING)] == [rule], text
        assert nftables._with_lines(after, [rule], text) == after, text


def test_rules_in_a_firewalld_zone():
    rule = '<rule family="ipv4"><port port="1" protocol="tcp"/><accept/></rule>'

    def members(text):
        return [firewalld._worded(each) for each in firewalld.parse(text, "zone")]

    (worded,) = members(f"<zone>{rule}</zone>")
    remarks = [f"<!-- {rule} -->", "<!-- </zone> <zone/> -->", ""]
    bodies = files('<service name="ssh"/>', rule, count=60, noise=remarks)
    zones = ["<zone/>", '<zone target="DROP" />', *(f"<zone>{body}</zone>" for body in bodies), "<zone></zone >"]
    for text in (f"{remark}{zone}\n{remark}" for zone in zones for remark in remarks):
        after = firewalld.with_rules(text, [rule])
        assert members(after) == members(text) + [worded] * (worded not in members(text)), text
        assert re.findall("<!--.*?-->", after) == re.findall("<!--.*?-->", text)
        assert firewalld.with_rules(after, [rule]) == after


@pytest.mark.parametrize(
    "change",
    [
        lambda text: append_line(text, "new = 1"),
        lambda text: put_line(text, re.compile("a =").match, "a = new"),
        lambda text: comment_out(text, re.compile("a =").match),
        lambda text: conf.with_setting(text, "C", "new"),
    ],
)
def test_an_edit_is_taken_back_and_later_lines_stay(change):
    for text in files("a = 1", "a = 2", "b = 1", "C=1"):
        after = change(text)
        taken = hunks.between(text, after)
        assert hunks.undone(after, taken) in (text, f"{text}\n"), (text, after)
        later = hunks.undone(f"first\n{after}", taken)
        assert later.rstrip("\n") == f"first\n{text}".rstrip("\n"), (text, after)
