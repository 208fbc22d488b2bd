"""The verdict of the whole firewall on inbound connections."""

from collections.abc import Collection, Iterator, Sequence

from nodeproof.agent.ledger import Item
from nodeproof.resources.descriptions import described_in, subjects_of
from nodeproof.resources.firewall import heirs
from nodeproof.resources.firewall.spec import FirewallSpec
from nodeproof.resources.firewall.verdicts import judge_allowed, judge_denied
from nodeproof.resources.firewall.view import FirewallView
from nodeproof.resources.kind import Kind, Node, Rounds
from nodeproof.resources.verdict import Finding, attempt


class Firewall(Kind[FirewallSpec]):
    """The whole ruleset's verdict on new connections: nftables, iptables, ufw, firewalld."""

    key = "firewall"
    check_descriptions = described_in(__file__, "checks.yml")
    subjects = subjects_of(check_descriptions)
    schema = FirewallSpec
    accumulating = (("allow",), ("deny",), ("manage",))
    prunes_last = True

    def collect(self, spec: FirewallSpec, node: Node) -> Rounds:
        return FirewallView(node.facts, spec.manage).rounds()

    def judge(self, spec: FirewallSpec, node: Node) -> Iterator[Finding]:
        view = FirewallView(node.facts, spec.manage, node)
        for entry in dict.fromkeys(spec.allow):
            yield Finding(f"firewall.allow.{entry.name}", "open", attempt(judge_allowed, entry, view))
        for entry in dict.fromkeys(spec.deny):
            yield Finding(f"firewall.deny.{entry.name}", "blocked", attempt(judge_denied, entry, spec, view))

    def outlive(
        self, spec: FirewallSpec, node: Node, pruned: Collection[str], added: Sequence[Item]
    ) -> Iterator[Finding]:
        return heirs.findings(spec, node, pruned, added)
