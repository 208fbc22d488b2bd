"""What `live rdma` says where no real device is: never that it passed."""

import pytest

from nodeproof.formats.rdma_devices import Device, Port
from nodeproof.live.rdma.output import complaint
from nodeproof.live.rdma.rails import End, rails


def test_stand_in_cards_fail_and_a_node_without_any_is_skipped(nodes):
    outcome = nodes.declare("{}").run("live rdma")
    assert [(each.host, each.status, each.actual) for each in outcome.results if each.check.startswith("live.")] == [
        ("head", "skip", "not tested"),
        ("cn01", "fail", "cannot be opened"),
        ("cn02", "fail", "cannot be opened"),
    ]
    assert outcome.result("live.rdma.mlx5_0", "cn01").message.startswith("nobody cannot use mlx5_0 port 1: ")


def test_a_declared_card_that_is_absent_fails(nodes):
    outcome = nodes.declare("rdma: {devices: {mlx5_3: {}}}", "cn01").run("live rdma")
    assert outcome.result("live.rdma").message.startswith("it does not have mlx5_3")


def test_rails_go_by_order_but_a_missing_card_shifts_nothing():
    cards = {"a": "01", "b": "01", "c": "24", "d": "1"}
    ends = {
        host: [End(host, Port(Device(f"mlx5_{n}"), 1, {"link_layer": "InfiniBand"}), None, "") for n in numbers]
        for host, numbers in cards.items()
    }
    found = {name: [end.host + end.port.device.name[-1] for end in members] for name, members in rails(ends)}
    assert found == {"mlx5_0": ["a0", "b0", "c2"], "mlx5_1": ["a1", "b1", "c4", "d1"]}


@pytest.mark.parametrize(
    ("status", "said", "expected"),
    [
        (0, "8192 bytes in 0.01 seconds = 6.55 Mbit/sec", ""),
        (0, "8192 bytes in 0.01 seconds = 6.55 Mbit/sec\ninvalid data in page 1", "invalid data in page 1"),
        (0, "", "it exited with 0"),
        (-14, "", "not done in time"),
    ],
)
def test_only_intact_data_counts_as_moved(status, said, expected):
    assert complaint({"status": status, "said": said}) == expected
