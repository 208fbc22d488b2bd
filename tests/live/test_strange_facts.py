"""A reader that trips over one node's facts costs that node alone."""

import pytest

from nodeproof.live.ports import targets
from nodeproof.live.rdma import rails


@pytest.mark.parametrize(
    ("test", "module", "reader"),
    [
        ("ports", targets, "rounds"),
        ("ports", targets, "job_ports"),
        ("ports", targets.needs, "ephemeral_range"),
        ("rdma", rails, "_spec"),
        ("rdma", rails, "_missing"),
    ],
)
def test_it_is_unknown_and_the_others_are_tested(nodes, monkeypatch, test, module, reader):
    healthy = getattr(module, reader)

    def tripping(node, *more):
        if node.name == "cn01":
            raise IndexError("a short line")
        return healthy(node, *more)

    monkeypatch.setattr(module, reader, tripping)
    outcome = nodes.declare("network: {cluster_subnet: [10.10.0.0/16]}").run(f"live {test}")
    result = outcome.result(f"live.{test}", "cn01")
    assert result.status == "unknown"
    assert "IndexError: a short line" in result.message
    other = outcome.result("live.ports" if test == "ports" else "live.rdma.mlx5_0", "cn02")
    assert other.status == ("pass" if test == "ports" else "fail")  # a stand-in card cannot be opened
