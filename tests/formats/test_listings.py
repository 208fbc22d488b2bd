"""What scontrol, slurm.conf and sysctl say of an invented cluster."""

import pytest

from nodeproof.formats import scontrol, slurm_conf, sysctl_conf
from nodeproof.site.inventory.files import load_inventory

CONFIG = """\
Configuration data as of 2031-03-04T08:00:00
DebugFlags              = (null)
DefMemPerCPU            = 3000
KillWait                = 45 sec
MaxMemPerNode           = UNLIMITED
PriorityFlags           =\x20
SchedulerParameters     = bf_window=99,bf_interval=7
SelectType              = select/cons_tres
SelectTypeParameters    = CR_CORE_MEMORY
SlurmctldHost[0]        = elm(192.0.2.1)
SlurmctldHost[1]        = ash
SrunPortRange           = 0-0

Cgroup Support Configuration:
ConstrainDevices        = yes

Slurmctld(primary) at elm is UP
"""
PARTITIONS = """\
PartitionName=day Nodes=oak[01-04,09] OverSubscribe=FORCE:2 OverTimeLimit=NONE DefMemPerNode=UNLIMITED TRES=cpu=9,node=5
PartitionName=night Nodes=(null) OverSubscribe=NO DefMemPerCPU=UNLIMITED
"""
NODE = [
    "NodeName=oak01 CoresPerSocket=6 ",
    "CPUTot=24 Gres=gpu:x1:2(S:0-1)",
    "OS=Linux 6.1.0-9 #7 SMP Tue Mar 4 08:00:00 UTC 2031 ",
    "State=IDLE+DRAIN MCS_label=N/A",
    "CfgTRES=cpu=24,mem=90G,gres/gpu=2",
    "AllocTRES=",
    "Reason=new fan [ops@2031-03-04T08:00:00]",
]


def values(settings):
    return {key: setting.value for key, setting in settings.items()}


def test_the_running_configuration_leaves_out_what_is_unset():
    conf = scontrol.running_conf(CONFIG, PARTITIONS)
    assert conf.controllers == ["elm", "ash"]
    assert values(conf.settings) == {
        "defmempercpu": "3000",
        "killwait": "45 sec",
        "schedulerparameters": "bf_window=99,bf_interval=7",
        "selecttype": "select/cons_tres",
        "selecttypeparameters": "CR_CORE_MEMORY",
        "slurmctldhost[0]": "elm(192.0.2.1)",
        "slurmctldhost[1]": "ash",
        "constraindevices": "yes",
    }
    assert {name: values(record) for name, record in conf.partitions.items()} == {
        "day": {"partitionname": "day", "nodes": "oak[01-04,09]", "oversubscribe": "FORCE:2", "tres": "cpu=9,node=5"},
        "night": {"partitionname": "night", "oversubscribe": "NO", "defmempercpu": "0"},
    }


@pytest.mark.parametrize("between", [" ", "\n   "], ids=["oneliner", "lines"])
def test_a_nodes_values_may_hold_spaces_and_equals_signs(between):
    nodes = scontrol.records(between.join(NODE) + " \nNodeName=oak02 CPUTot=8\n", "NodeName")
    assert {name: values(record) for name, record in nodes.items()} == {
        "oak01": {
            "nodename": "oak01",
            "corespersocket": "6",
            "cputot": "24",
            "gres": "gpu:x1:2(S:0-1)",
            "os": "Linux 6.1.0-9 #7 SMP Tue Mar 4 08:00:00 UTC 2031",
            "state": "IDLE+DRAIN",
            "mcs_label": "N/A",
            "cfgtres": "cpu=24,mem=90G,gres/gpu=2",
            "reason": "new fan [ops@2031-03-04T08:00:00]",
        },
        "oak02": {"nodename": "oak02", "cputot": "8"},
    }


def test_an_old_slurm_conf_names_its_controllers_with_keys_of_their_own(tmp_path):
    text = "ControlMachine=elm\nControlAddr=192.0.2.1\n#BackupAddr=\nBackupController=ash\nNodeName=oak[1-2] Procs=2\n"
    (path := tmp_path / "slurm.conf").write_text(text)
    assert slurm_conf.parse(str(path), {str(path): text}.get).controller_addresses == {"elm": "192.0.2.1"}
    listing = load_inventory([path]).listing()
    assert (listing["slurm_controllers"], listing["slurm_nodes"]) == (
        {"hosts": ["elm", "ash"]},
        {"hosts": ["oak1", "oak2"]},
    )
    assert listing["_meta"]["hostvars"] == {"elm": {"ansible_host": "192.0.2.1"}}


def test_sysctls_values_may_be_empty_or_hold_tabs_and_comment_signs():
    text = (
        "net.ipv4.tcp_rmem = 1024\t2048\t4096\n"
        "kernel.domainname = \n"
        "kernel.version = #7 SMP\n"
        "kernel.core_pattern = |/bin/keep --pid=%p\n"
        "net.ipv4.conf.eth7/20.rp_filter = 2\n"
    )
    assert [(each.path, each.value) for each in sysctl_conf.parse(text, "f")] == [
        ("net/ipv4/tcp_rmem", "1024\t2048\t4096"),
        ("kernel/domainname", ""),
        ("kernel/version", "#7 SMP"),
        ("kernel/core_pattern", "|/bin/keep --pid=%p"),
        ("net/ipv4/conf/eth7.20/rp_filter", "2"),
    ]
