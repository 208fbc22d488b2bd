"""What the lab's one Slurm version and file system cannot show."""

import pytest

from nodeproof import probe
from nodeproof.facts import Facts
from nodeproof.formats import scontrol, slurm_conf, slurm_versions
from nodeproof.resources.kind import MOUNT_TABLE, Fleet, Node, Role
from nodeproof.resources.slurm import sharing
from nodeproof.resources.slurm.shared_files import Writers, identifying
from nodeproof.slurm.states import SlurmNodes
from support.admin import Admin

PATH = "/opt/slurm/etc/slurm.conf"


def parse(text):
    return slurm_conf.parse(PATH, {PATH: text}.get)


@pytest.mark.parametrize(
    ("keys", "policy"),
    [
        ("", "shared"),
        ("OverSubscribe=NO", "shared"),
        ("Shared=EXCLUSIVE", "exclusive"),
        ("Shared=EXCLUSIVE OverSubscribe=NO", "shared"),
        ("ExclusiveTopo=YES", "exclusive"),
        ("Exclusive=NODE", "exclusive"),
        ("Exclusive=user", "per-user"),
        ("Exclusive=NO OverSubscribe=EXCLUSIVE ExclusiveUser=YES", "shared"),
        ("Exclusive=USER OverSubscribe=EXCLUSIVE", "exclusive"),
        ("Exclusive=USER ExclusiveTopo=YES", "per-user"),
    ],
)
@pytest.mark.parametrize("wanted", ["shared", "per-user", "exclusive"])
def test_old_and_new_spellings_are_read_and_fixed(keys, policy, wanted):
    text = f"SelectTypeParameters=CR_Core\nPartitionName=p {keys}\n"
    assert sharing.declared_policy(parse(text).partitions["p"]) == policy
    for _ in range(3):
        for obstacle in sharing.obstacles(parse(text), "p", wanted, [], (26, 5)):
            for key, value in obstacle.changes.items():
                text = slurm_conf.with_setting(text, key, value, "p")
    assert sharing.declared_policy(parse(text).partitions["p"]) == wanted


@pytest.mark.parametrize(
    ("gres", "count"), [("", 0), ("gpu", 1), ("gpu:a100:4(S:0,1),gpu:t4", 5), ("nic:2,gpu:8,shard:64", 8)]
)
def test_gpus_in_a_gres(gres, count):
    assert slurm_conf.gpu_count(gres) == count


def test_gres_by_node():
    assert scontrol.gres_by_node("a[1-2],b|gpu:2\nc|(null)\n|(null)\n") == dict.fromkeys(("a1", "a2", "b"), "gpu:2") | {
        "c": ""
    }


@pytest.mark.parametrize(
    ("copies", "writers"),
    [
        (["ext4 1", "nfs4 1", "nfs4 1"], "0"),  # the first node exports it
        (["nfs4 1 ro", "nfs4 1", "nfs4 1"], "1"),
        (["ext4 1", "lustre 2", "lustre 2"], "01"),
        (["ext4 1", "ext4 1"], "01"),  # clones of one disk image
        (["nfs 1", "nfs 2"], "01"),
    ],
)
def test_who_writes_a_file_on_a_network_file_system(copies, writers):
    chooser = Writers()
    for index, copy in enumerate(copies):
        system, inode, option, *_ = [*copy.split(), "rw"]
        stat, boot = identifying([PATH])
        file = {"target": PATH, "mode": 0o644, "uid": 0, "gid": 0, "owner": "root", "group": "root"}
        answers = {
            stat: {"status": 0, "stdout": f"64 {inode}:900:1700000000.5\n", "stderr": ""},
            boot: {"text": f"boot-{index}"},
            probe.read(PATH): file,
            probe.value(MOUNT_TABLE): {"text": f"/dev/sda / xfs rw 0 0\nstore:/slurm /opt/slurm {system} {option} 0 0"},
        }
        chooser.offer(Node(str(index), Role(), Facts({}, answers), Fleet({}, ())), PATH, [PATH])
    assert chooser.chosen() == set(writers)


@pytest.mark.parametrize("ports", ["60001", "100-2000", "[5000-5100, 6000-6100]"])
def test_a_range_that_srun_cannot_use(tmp_path, ports):
    outcome = Admin(tmp_path).declare(f"slurm: {{srun_port_range: {ports}}}").text("lint")
    assert outcome.status == 2
    assert "one range of at least 6 ports" in outcome.stderr


@pytest.mark.parametrize(("version", "megabytes"), [((24, 11, 5), "0"), ((25, 5, 0), "4096")])
def test_a_partitions_zero_falls_through_to_the_clusters_default_from_25_05(version, megabytes):
    conf = parse("DefMemPerCPU=4096\nPartitionName=p DefMemPerCPU=0\n")
    assert sharing.jobs_default_memory(conf, "p", version)[1].value == megabytes


def node_in(state, reason="", jobs=""):
    shown = f"NodeName=a Arch=x86_64\n   State={state} Weight=1\n" + (f"   Reason={reason}\n" if reason else "")
    return SlurmNodes(shown, jobs).all[0]


@pytest.mark.parametrize(
    ("state", "idle", "resting"),
    [
        ("IDLE+DYNAMIC_FUTURE", True, False),
        ("ALLOCATED+POWER_DOWN", False, False),
        ("MIXED+MAINTENANCE+RESERVED", False, False),
        ("IDLE+CLOUD+POWERED_DOWN", False, True),
        ("IDLE+MAINTENANCE+RESERVED", False, True),
    ],
)
def test_which_nodes_are_at_work(state, idle, resting):
    assert (node_in(state).is_idle, node_in(state).is_resting) == (idle, resting)


def test_a_node_that_is_powering_up_is_not_silent():
    assert not node_in("IDLE+CLOUD+NOT_RESPONDING+POWERING_UP").is_silent
    assert node_in("IDLE+NOT_RESPONDING").is_silent


def test_a_reason_is_free_text():
    node = node_in("IDLE+DRAIN", "fan State=0 [a@b] [ann@ad.example@2026-01-05T09:30:00]")
    assert (node.bare_reason, node.set_by, node.since) == ("fan State=0 [a@b]", "ann@ad.example", "2026-01-05 09:30:00")
    assert node.flags == {"IDLE", "DRAIN"}


@pytest.mark.parametrize(
    ("server", "oldest"),
    [((22, 5), (20, 11)), ((23, 11), (22, 5)), ((24, 5), (23, 2)), ((24, 11), (23, 2)), ((26, 5), (24, 11))],
)
def test_the_releases_that_a_controller_serves_are_those_of_schedmds_upgrade_guide(server, oldest):
    assert slurm_versions.oldest_served(server) == oldest
