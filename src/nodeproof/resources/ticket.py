"""A ticket's questions to the nodes: other kinds' checks, held to what a job needs. It only reports."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import Annotated, Any

from pydantic import BaseModel, PlainValidator

from nodeproof.facts import NoEvidence
from nodeproof.formats import FormatError
from nodeproof.resources.kind import Fleet, Kind, Kinds, Node, Role, Rounds
from nodeproof.resources.remedy import Remedy
from nodeproof.resources.verdict import Finding, no_evidence, warned

KEY = "ticket"


def _raised(declared: Any, needed: Any) -> Any:
    """A role's spec with a job's needs laid over it. Of two numbers the larger counts."""
    if isinstance(declared, BaseModel):
        given = needed.model_fields_set
        return declared.model_copy(update={key: _raised(getattr(declared, key), getattr(needed, key)) for key in given})
    if isinstance(declared, dict) and declared and needed:
        # `*` stands in for the devices of a role that names none.
        return declared | {key: _raised(declared.get(key), value) for key, value in needed.items() if key != "*"}
    return max(declared, needed) if type(declared) in (int, float) and needed is not None else needed


@dataclass(frozen=True, eq=False)
class Inquiry:
    name: str
    hosts: frozenset[str]
    beside: frozenset[str]
    """Hosts that are read but not judged, such as the controller that a job's limits may come from."""
    checks: tuple[str, ...]
    needs: Mapping[str, Any]
    """Specs by role key."""
    job_env: Mapping[str, str]
    retired: str = ""
    """The file, if none of its hosts is in the inventory any more."""

    @property
    def prefix(self) -> str:
        return f"{KEY}.{self.name}."

    def _role(self, host: str, role: Role, kinds: Kinds) -> Role:
        specs = {key: spec for key, spec in role.specs.items() if key != KEY}
        for key, needed in self.needs.items():
            if host in self.hosts or kinds[key].cluster_wide:
                specs[key] = _raised(specs.get(key), needed)
            elif key not in specs and (implied := kinds[key].implied(role, frozenset(self.needs))) is not None:
                specs[key] = implied
        return replace(role, specs=specs)

    def view(self, fleet: Fleet) -> Fleet:
        """The fleet as if its roles asked for what the job needs."""
        selected = tuple(host for host in fleet.selected if host in self.hosts or host in self.beside)
        roles = {**fleet.roles, **{host: self._role(host, fleet.roles[host], fleet.kinds) for host in selected}}
        return Fleet(
            roles, selected, fleet.as_user, self.checks, (), self.job_env, earlier=fleet.earlier, kinds=fleet.kinds
        )

    def findings(self, fleet: Fleet) -> dict[str, list[Finding]]:
        view, found, done_once = self.view(fleet), defaultdict[str, list[Finding]](list), set[str]()
        for host in view.selected:
            if host in fleet.nodes:
                view.nodes[host] = Node(host, view.roles[host], fleet.nodes[host].facts, view)
        for node in view.nodes.values():
            if node.name not in self.hosts:
                continue
            for key in view.specs_of(node.name):
                if key in done_once:
                    continue
                found[node.name] += (
                    replace(
                        finding, check=self.prefix + finding.check, verdict=replace(finding.verdict, remedy=Remedy())
                    )
                    for finding in _findings(key, node)
                    if view.wants(finding.check)
                )
                done_once |= {key} if fleet.kinds[key].cluster_wide else set()
        return found


def _findings(key: str, node: Node) -> Iterator[Finding]:
    try:
        yield from node.fleet.kinds[key].judge(node.role.specs[key], node)
    except (NoEvidence, FormatError) as error:
        yield Finding(key, "", no_evidence(error))


def _rounds(key: str, node: Node) -> Rounds:
    with contextlib.suppress(NoEvidence, FormatError):  # judging meets it again, and reports it
        for batch in node.fleet.kinds[key].collect(node.role.specs[key], node):
            probes = list(batch)
            if key in node.role.secret_kinds and not node.fleet.kinds[key].keeps_secrets:
                node.facts.private.update(probes)
            yield probes


def with_inquiries(host: str, role: Role, inquiries: list[Inquiry]) -> Role:
    """In place of any that it had."""
    its_inquiries = tuple(inquiry for inquiry in inquiries if host in inquiry.hosts or host in inquiry.beside)
    if not its_inquiries and KEY not in role.specs:
        return role
    return replace(role, specs={**role.specs, KEY: its_inquiries})


def _not_in_a_role(written: Any) -> None:
    raise ValueError("a ticket is not part of a role; `nodeproof ticket --save NAME` keeps it in tickets/")


class Tickets(Kind[tuple[Inquiry, ...]]):
    key = KEY
    schema = Annotated[Any, PlainValidator(_not_in_a_role)]

    def collect(self, spec: tuple[Inquiry, ...], node: Node) -> Rounds:
        parts: list[Rounds] = []
        for view in (node.fleet.once(inquiry.view) for inquiry in spec if not inquiry.retired):
            seen = Node(node.name, view.roles[node.name], node.facts, view)
            parts += (_rounds(key, seen) for key in view.specs_of(node.name))
        return (chain(*batches) for batches in zip_longest(*parts, fillvalue=()))

    def judge(self, spec: tuple[Inquiry, ...], node: Node) -> Iterator[Finding]:
        for inquiry in spec:
            if node.name not in inquiry.hosts:
                continue
            if inquiry.retired:
                message = f"none of the hosts in {inquiry.retired} is in the inventory, so nothing is checked"
                verdict = warned("none", message, "name other hosts there, or delete the file")
                yield Finding(f"{inquiry.prefix}hosts", "a host", verdict)
            else:
                yield from node.fleet.once(inquiry.findings)[node.name]
