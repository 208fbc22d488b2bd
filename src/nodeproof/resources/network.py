"""The node on the job networks."""

from collections.abc import Iterator
from typing import Annotated

from nodeproof.resources import interfaces
from nodeproof.resources.kind import Kind, Node, Rounds
from nodeproof.resources.schema import Networks, Schema, one_of
from nodeproof.resources.verdict import Finding, failed, passed


class NetworkSpec(Schema):
    hostname: Annotated[str, one_of("routable")] | None = None
    """The host's name must resolve to an address of its own that peers can reach."""
    cluster_subnet: Networks | None = None
    """The networks that jobs talk over. The node needs an address in one of them."""


class Network(Kind[NetworkSpec]):
    key = "network"
    schema = NetworkSpec

    def collect(self, spec: NetworkSpec, node: Node) -> Rounds:
        yield [interfaces.ADDRESSES]

    def judge(self, spec: NetworkSpec, node: Node) -> Iterator[Finding]:
        if subnets := spec.cluster_subnet:
            own = (address for link in interfaces.interfaces_of(node.facts) for address in link.addresses)
            inside = [str(address.ip) for address in own if any(address.ip in subnet for subnet in subnets)]
            missing = failed("none", "no interface has such an address", "configure one, or correct the role")
            verdict = passed(", ".join(inside)) if inside else missing
            yield Finding("network.cluster_subnet", f"an address in {' or '.join(map(str, subnets))}", verdict)
