"""From what a failing torchrun job really prints to a confirmed cause, and after apply to a cleared one."""

import pytest

from support import torchrun

pytestmark = pytest.mark.slow

ROLE = """
network: {hostname: routable, cluster_subnet: [10.10.0.0/16, 10.20.0.0/16]}
firewall: {allow: {ports: 2048-65000, from: [10.10.0.0/16, 10.20.0.0/16]}}
"""
CLOSE = "sed -i '/ip saddr/d' /etc/nftables.conf; nft -f /etc/nftables.conf"
LOOP = """text=$(sed "s/^[0-9.]* $(hostname)$/127.0.1.1 $(hostname)/" /etc/hosts); echo "$text" > /etc/hosts"""


@pytest.fixture
def lab(start_lab):
    return start_lab(release=torchrun.RELEASE)


@pytest.mark.parametrize(
    ("cause", "nodes", "fault", "patience"),
    [("firewall", ["head"], CLOSE, 10), ("hostname-resolution", ["head", "cn01"], LOOP, 60)],
    ids=["firewall", "loopback"],
)
def test_a_real_jobs_log_is_confirmed_and_then_cleared(lab, admin, cause, nodes, fault, patience):
    torchrun.install(lab, "head", "cn01")
    for node in nodes:
        lab.run(node, fault)
    job = torchrun.run(lab, script=torchrun.ALL_REDUCE.replace("seconds=120", "seconds=20"), patience=patience)
    assert not job.passed
    for node, log in job.logs.items():
        admin.write(f"logs/{node}.out", log)

    def ticket():
        outcome = admin.declare(ROLE).run("ticket", admin.site / "logs")
        return outcome.status, [(each["cause"], each["verdict"]) for each in outcome.json["causes"]]

    assert ticket() == (1, [(cause, "confirmed")]), job.log
    admin.fix()
    assert ticket() == (0, [(cause, "cleared")])
    assert torchrun.run(lab).passed
