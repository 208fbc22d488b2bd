"""The reader against sysfs trees of real machines."""

import re
import struct
import tarfile

import pytest

from nodeproof.agent import rdma_sysfs
from nodeproof.formats import FormatError, rdma_devices
from nodeproof.resources.nccl.predict import pick_gid_index
from support import needs


def write(root, texts):
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def unpacked(name, classes):
    sample = needs.shared(f"samples/infiniband-sysfs/{name}")
    if sample.is_dir():
        (classes / "infiniband").symlink_to(sample)
    elif name.endswith(".ttar"):
        files = re.findall(r"^Path: \S*class/(\S+)\nLines: \d+\n(.*?)(?:EOF)?\nMode: ", sample.read_text(), re.M | re.S)
        write(classes, dict(files))
    else:
        with tarfile.open(sample) as archive:
            members = (member for member in archive if member.isfile())
            write(classes / "infiniband", {each.name: archive.extractfile(each).read().decode() for each in members})
    return classes


def read(classes):
    return rdma_devices.ports(rdma_sysfs.devices(classes))


NDR, BOND = ("28.41.1000", "infiniband", 400), {"mlx5_bond_0:1": ("32.38.3056", "ethernet", 200)}
MLX4 = {f"mlx4_0:{port}": ("2.31.5050", "infiniband", 40) for port in (1, 2)}
SAMPLES = {
    "h100-node": {"mlx5_0:1": NDR} | BOND,
    "h100-node-all-9-devices.tar.gz": {f"mlx5_{number}:1": NDR for number in (0, 1, 4, 5, 6, 7, 8, 9)} | BOND,
    "node_exporter-infiniband.ttar": MLX4 | {"i40iw0:1": ("0.2", "infiniband", 10)},
    "procfs-infiniband.ttar": MLX4
    | {"hfi1_0:1": ("1.27.0", "infiniband", 100), "mlx5_0:1": ("14.28.2006", "infiniband", 25)},
}


@pytest.mark.parametrize("name", SAMPLES)
def test_every_sample_is_read(name, tmp_path):
    ports = read(unpacked(name, tmp_path))
    assert {port.label: (port.device.firmware, port.layer, port.rate_gbps) for port in ports} == SAMPLES[name]
    assert {(port.state, port.device.virtual) for port in ports} == {("active", False)}


def test_error_counters_are_kept_and_traffic_counters_are_not(tmp_path):
    found = rdma_sysfs.counters(unpacked("h100-node-all-9-devices.tar.gz", tmp_path), ["mlx5_1"])["mlx5_1:1"]
    assert (found["link_downed"], found["port_rcv_errors"], found["packet_seq_err"]) == (255, 14, 0)
    assert not {"port_xmit_data", "port_xmit_wait", "lifespan"} & set(found)


def test_counters_that_an_old_kernel_lacks_are_not_zeros(tmp_path):
    found = rdma_sysfs.counters(unpacked("node_exporter-infiniband.ttar", tmp_path), ["i40iw0", "mlx4_0"])
    assert found["i40iw0:1"] == {}
    assert found["mlx4_0:2"]["link_downed"] == 0


def test_a_missing_gid_table_is_not_an_empty_one(tmp_path):
    with pytest.raises(FormatError, match="mlx5_bond_0 port 1 does not give its GID table"):
        len(read(unpacked("h100-node", tmp_path))[-1].gids)


def test_a_real_gid_table(tmp_path):
    rows = [line.split() for line in needs.shared("samples/show_gids/one-port-roce.txt").read_text().splitlines()]
    texts = {"link_layer": "Ethernet", "gids/4": "fe80" + ":0000" * 7, "gids/10": "0000" + ":0000" * 7}
    for _, _, index, gid, *_, version, interface in (row for row in rows if row[0] == "mlx5_0"):
        texts[f"gids/{index}"], texts[f"gid_attrs/ndevs/{index}"] = gid, interface
        texts[f"gid_attrs/types/{index}"] = {"v1": "IB/RoCE v1", "v2": "RoCE v2"}[version]
    write(tmp_path / "infiniband/mlx5_0/ports/1", texts)
    (port,) = read(tmp_path)
    assert [gid.link_local for gid in port.gids] == [True, True, False, False]
    assert (port.interface, str(port.gids[3])) == ("rdma0", "192.168.211.242, RoCE v2")
    assert pick_gid_index(port.gids, {}, (2, 21, 5)) == 3


def test_a_guests_function_has_no_pcie_width(tmp_path):
    link = {"device/current_link_width": "0", "device/max_link_width": "16", "device/current_link_speed": "Unknown"}
    write(tmp_path / "infiniband/mlx5_0", link | {"ports/1/state": "4: ACTIVE"})
    assert read(tmp_path)[0].device.link == rdma_devices.PcieLink(None, None)


def test_a_capability_list_that_loops_ends():
    config = bytearray(4096)
    struct.pack_into("<I", config, 0x100, 0x100 << 20 | 1)
    assert rdma_sysfs.acs_control(bytes(config)) == 0


def test_the_part_of_a_configuration_space_that_users_get_is_no_evidence():
    with pytest.raises(PermissionError):
        rdma_sysfs.acs_control(bytes(64))
