from support.proofs import connects


def test_every_unit_started(vm_lab):
    for node, daemon in (("head", "slurmctld"), ("cn01", "slurmd")):
        units = f"ssh nftables munge {daemon} lab-network lab-hardware"
        assert vm_lab.run(node, f"systemctl is-active {units}").stdout.split() == ["active"] * 6


def test_a_node_can_be_entered_when_its_firewall_admits_nothing(vm_lab):
    assert connects(vm_lab, "head", "cn01", 5000)
    vm_lab.run(
        "cn01", "nft 'add table inet shut; add chain inet shut in { type filter hook input priority 0; policy drop; }'"
    )
    try:
        assert not connects(vm_lab, "head", "cn01", 5000)
        done = vm_lab.run("cn01", "cat; exit 7", stdin="it's here", check=False)
        assert (done.returncode, done.stdout) == (7, "it's here")
    finally:
        vm_lab.run("cn01", "nft delete table inet shut")


def test_nothing_leads_out_of_the_lab(vm_lab):
    for node in ("switch", "cn01"):
        routes = vm_lab.run(node, "ip -4 route").stdout.splitlines()
        assert {route.split()[0] for route in routes} <= {"10.10.0.0/16", "10.20.0.0/16", "10.250.0.0/16"}
