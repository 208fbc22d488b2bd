"""The interface and the settings, through the command line, with a real libnccl as the witness."""

import shlex
import subprocess

import pytest

from support import nccl_witness

SUBNET = "network: {cluster_subnet: 10.20.0.0/16}"


def install(lab, version):
    path = f"/opt/libnccl-{version}.so"
    with nccl_witness.library(version).open("rb") as library:
        subprocess.run(lab.enter("cn01", ["sh", "-c", f"cat > {path}"]), stdin=library, check=True)
    return path


def witness(lab, library):
    """In a login of alice's, so that PAM and the profiles have their say."""
    command = shlex.join(["python3", "-c", nccl_witness.PROGRAM, library])
    return nccl_witness.picked(lab.run("cn01", shlex.join(["su", "-", "alice", "-c", command])).stdout)


@pytest.mark.parametrize("version", nccl_witness.VERSIONS)
def test_eth0_is_a_container_bridge_and_the_real_interface_is_called_0(lab, admin, version):
    library = install(lab, version)
    lab.run(
        "cn01",
        """set -e
        ip link delete dev ib0
        ip link set dev eth0 name 0 || { ip link set dev eth0 down; ip link set dev eth0 name 0; }
        ip link set dev 0 up
        for name in eth0 ib0; do
            ip link add name $name type veth peer name to-$name; ip link set dev $name up; ip link set dev to-$name up
        done
        ip address add 172.17.0.11/16 dev eth0
        ip address add 192.168.7.1/24 dev ib0
        until ip -brief link show dev ib0 | grep -q ' UP '; do sleep 0.1; done
        echo NCCL_SOCKET_IFNAME=eth0 > /etc/nccl.conf""",
    )

    def declare(conf):
        role = f"{{network: {{cluster_subnet: 10.10.0.0/16}}, nccl: {{library: {library}, conf: {{{conf}}}}}}}"
        return admin.declare(role, "cn01")

    assert witness(lab, library) == ("eth0", "172.17.0.11")
    result = declare("").check().result("nccl.interface")
    assert (result.status, result.actual) == ("fail", "eth0 (172.17.0.11)")
    assert "outside 10.10.0.0/16: NCCL_SOCKET_IFNAME=eth0 (/etc/nccl.conf:1)" in result.message
    advised = result.fix.partition("nccl.conf: {")[2].rstrip("}")
    assert advised == 'NCCL_SOCKET_IFNAME: "=0"'

    result = declare("NCCL_SOCKET_IFNAME: '0'").apply().result("nccl.interface")
    assert witness(lab, library) == ("ib0", "192.168.7.1")
    assert (result.status, result.actual) == ("fail", "ib0 (192.168.7.1)")
    assert "ignores a value of one character" in result.message

    assert declare(advised).check().result("nccl.interface").fix == "apply the role's nccl.conf"
    assert admin.fix().result("nccl.interface").actual == "0"
    assert witness(lab, library) == ("0", "10.10.1.1")


@pytest.fixture(scope="module", params=nccl_witness.VERSIONS)
def real_nccl(module_lab, request):
    path = install(module_lab, request.param)
    yield path
    module_lab.run("cn01", f"rm {path}")


SITE, USER, NAME = "/etc/nccl.conf", "/home/alice/.nccl.conf", "NCCL_SOCKET_IFNAME"


@pytest.mark.parametrize(
    "files",
    [
        {SITE: f"{NAME}=eth0\n{NAME}=ib0\n"},
        {SITE: f"export {NAME}=eth0\n{NAME} = eth0\n#{NAME}=eth0\n"},
        {SITE: f"{NAME}=eth0\r\n"},
        {SITE: f"{NAME}=ib0\n", USER: f"{NAME}=eth0\n"},
        {USER: f"{NAME}=ib0\n", "/etc/environment": f'{NAME}=lo\nexport {NAME}="eth0"\n'},
        {"/etc/environment": f"{NAME}=ib0\n", "/etc/profile.d/nccl.sh": f"export {NAME}='eth0' # ours\n"},
        {"/etc/environment": "NCCL_CONF_FILE=/tmp/other\n", "/tmp/other": f"{NAME}=eth0\n", USER: f"{NAME}=lo\n"},
    ],
)
def test_the_winning_setting_is_the_one_that_nccl_takes(node, real_nccl, files):
    for path, text in files.items():
        node.put(path, text)
    result = node.declare(f"nccl: {{library: {real_nccl}}}").check("--as-user", "alice").result("nccl.interface")
    assert result.actual.split()[0] == (witness(node.lab, real_nccl) or ["none"])[0]


def test_apply_fixes_a_declared_setting_against_etc_environment(node):
    node.put("/etc/environment", f"LANG=C\n{NAME}=eth0\n")
    node.put(SITE, f"NCCL_DEBUG=WARN\n{NAME}=lo\n")
    node.declare(f"{{{SUBNET}, nccl: {{conf: {{{NAME}: ib0}}}}}}")
    assert "(/etc/environment:2) overrides" in node.check().result("nccl.conf").message
    node.fix()
    assert node.sh(f"grep -hv '^#' /etc/environment {SITE}") == f"LANG=C\nNCCL_DEBUG=WARN\n{NAME}=ib0\n"


def test_a_setting_that_is_check_only_is_not_applied_for_the_interfaces_sake(node):
    node.put(SITE, f"{NAME}=eth0\n")
    outcome = node.declare(f"{{{SUBNET}, nccl: {{conf: {{{NAME}: ib0}}}}, check_only: [nccl.conf]}}").plan()
    assert (outcome.result("nccl.interface").status, outcome.changes) == ("fail", [])


def test_a_computed_setting_is_unknown_and_costs_only_what_rests_on_it(node):
    node.put("/etc/profile.d/nccl.sh", f"export NCCL_DEBUG=$LEVEL\nexport {NAME}=$(ls /sys/class/net | head -1)\n")
    outcome = node.declare("nccl: {}").check()
    assert [outcome.result(f"nccl.{name}").status for name in ("interface", "hcas")] == ["unknown", "pass"]
    assert "/etc/profile.d/nccl.sh:2" in outcome.result("nccl.interface").message


def test_a_users_own_file_counts_only_for_that_user(node):
    node.put(USER, f"NCCL_DEBUG=WARN\n{NAME}=eth0\n")
    node.declare(f"{{{SUBNET}, nccl: {{}}}}")
    assert node.check().result("nccl.interface").status == "pass"
    result = node.check("--as-user", "alice").result("nccl.interface")
    assert (result.status, result.fix) == ("fail", f"set {NAME}==ib0 in {USER}:2, which {SITE} cannot override")


def test_a_bridge_is_doubted_even_with_no_subnet_declared(node):
    node.sh("""
        ip link add name cni0 type veth peer name pod; ip address add 10.244.0.1/24 dev cni0
        ip link set dev cni0 up; ip link set dev pod up
        until ip -brief link show dev cni0 | grep -q ' UP '; do sleep 0.1; done""")
    node.put(SITE, f"{NAME}=ib0,cni0\n")
    wrong = node.declare("nccl: {}").check().wrong
    assert [(result.check, result.status) for result in wrong] == [("nccl.sockets", "warn")]


def test_a_cpu_only_node_passes_with_the_sites_settings(node):
    role = (
        "{network: {cluster_subnet: 10.20.0.0/16}, nccl: {conf: {NCCL_IB_HCA: =mlx5_0}, library: /none.so}, rdma: {}}"
    )
    assert node.declare(role).fix().wrong == []


@pytest.mark.parametrize(("value", "says"), [("0", "one character"), ("=^eth0", "'^eth0'"), ("ib0, ib1", "' ib1'")])
def test_lint_finds_a_list_that_nccl_misreads(node, value, says):
    outcome = node.declare(f"nccl: {{conf: {{{NAME}: '{value}'}}}}").text("lint")
    assert outcome.status == 1
    assert says in outcome.stdout
