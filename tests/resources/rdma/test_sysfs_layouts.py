"""The reader against invented sysfs trees, laid out as different drivers and kernels do."""

import pytest

from nodeproof.agent import rdma_sysfs
from nodeproof.formats import FormatError, rdma_devices
from nodeproof.resources.nccl.predict import pick_gid_index


def write(classes, below, texts):
    for name, text in texts.items():
        path = classes / "infiniband" / below / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")


def read(classes):
    return rdma_devices.ports(rdma_sysfs.devices(classes))


def test_each_port_of_each_device(tmp_path):
    for device, firmware, kind in [
        ("hca_10", "9.1.77", "1: CA"),
        ("hca_2", "8.0.5", "1: CA"),
        ("iwarp_0", "", "4: RNIC"),
    ]:
        write(tmp_path, device, {"fw_ver": firmware, "node_type": kind})
    for port, state, layer, rate in [
        ("hca_10/ports/1", "4: ACTIVE", "InfiniBand", "800 Gb/sec (4X XDR)"),
        ("hca_2/ports/1", "2: INIT", "InfiniBand", "2.5 Gb/sec (1X SDR)"),
        ("hca_2/ports/2", "1: DOWN", "Ethernet", "50 Gb/sec (1X HDR)"),
        ("iwarp_0/ports/1", "4: ACTIVE", "Ethernet", "30 Gb/sec (12X)"),
    ]:
        write(tmp_path, port, {"state": state, "link_layer": layer, "rate": rate})
    ports = read(tmp_path)
    assert [(port.label, port.device.firmware, port.state, port.layer, port.rate_gbps) for port in ports] == [
        ("hca_2:1", "8.0.5", "init", "infiniband", 2.5),
        ("hca_2:2", "8.0.5", "down", "ethernet", 50),
        ("hca_10:1", "9.1.77", "active", "infiniband", 800),
        ("iwarp_0:1", None, "active", "ethernet", 30),
    ]
    assert [(port.device.iwarp, port.device.virtual) for port in ports] == [(False, False)] * 3 + [(True, False)]


def test_only_error_counters_that_hold_a_number_are_kept(tmp_path):
    errors = {"link_downed": "6", "symbol_error": "0", "port_xmit_discards": "31"}
    write(tmp_path, "hca_0/ports/1/counters", errors | {"port_rcv_data": "123456", "port_xmit_wait": "9"})
    write(tmp_path, "hca_0/ports/1/hw_counters", {"local_ack_timeout_err": "2", "lifespan": "12"})
    write(tmp_path, "hca_0/ports/2/counters", dict.fromkeys(errors, "N/A (no PMA)"))
    assert rdma_sysfs.counters(tmp_path, ["hca_0"]) == {
        "hca_0:1": {"link_downed": 6, "symbol_error": 0, "port_xmit_discards": 31, "local_ack_timeout_err": 2},
        "hca_0:2": {},
    }


def test_a_gid_table_holds_the_slots_in_use_by_number(tmp_path):
    local, mapped = "fe80:0000:0000:0000:0200:5eff:fe00:5301", "0000:0000:0000:0000:0000:ffff:c000:0207"
    texts = {"link_layer": "Ethernet", "gids/3": "fe80" + ":0000" * 7, "gids/4": "0000" + ":0000" * 7}
    for slot, gid, kind in [
        (0, local, "IB/RoCE v1"),
        (1, local, "RoCE v2"),
        (2, mapped, "IB/RoCE v1"),
        (11, mapped, "RoCE v2"),
    ]:
        texts |= {f"gids/{slot}": gid, f"gid_attrs/types/{slot}": kind, f"gid_attrs/ndevs/{slot}": "bond7"}
    write(tmp_path, "hca_0/ports/1", texts)
    (port,) = read(tmp_path)
    assert [(gid.index, str(gid), gid.link_local) for gid in port.gids] == [
        (0, "fe80::200:5eff:fe00:5301, RoCE v1", True),
        (1, "fe80::200:5eff:fe00:5301, RoCE v2", True),
        (2, "192.0.2.7, RoCE v1", False),
        (11, "192.0.2.7, RoCE v2", False),
    ]
    assert (port.interface, pick_gid_index(port.gids, {}, (2, 21, 5))) == ("bond7", 11)


@pytest.mark.parametrize(("what", "named"), [("gids", "GID table"), ("state", "state"), ("rate_gbps", "rate")])
def test_what_a_port_does_not_give_is_no_value(tmp_path, what, named):
    write(tmp_path, "hca_0/ports/1", {"link_layer": "Ethernet"})
    (port,) = read(tmp_path)
    with pytest.raises(FormatError, match=f"hca_0 port 1 does not give its {named}"):
        getattr(port, what)
