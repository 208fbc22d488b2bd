"""A run as Markdown that also reads well as plain text, in a mail. The verdict and what changed come first."""

from collections.abc import Iterator, Sequence

from nodeproof.formats.wording import counted
from nodeproof.history.comparison import Comparison
from nodeproof.reports.as_text import printable
from nodeproof.reports.digest import TITLES, Digest, Topic, clipped, day, minute, ranges, time_left, waived_hosts
from nodeproof.reports.markdown_code import code_span
from nodeproof.results import Run

_MOST_ITEMS = 30
_MOST_VARIANTS = 5
_LONGEST_TEXT = 600


def _code(text: str) -> str:
    return code_span(clipped(" ".join(printable(text).split()), _LONGEST_TEXT) or " ")


def _topic(topic: Topic) -> Iterator[str]:
    if topic.group == "fixed":
        yield f"- {_code(ranges(topic.hosts))} {_code(topic.check)}"
        return
    variants = sorted(topic.variants.items(), key=lambda variant: -len(variant[1]))
    for evidence, hosts in variants[:_MOST_VARIANTS]:
        since = f", since {day(evidence.since)}" if topic.group == "still" and evidence.since is not None else ""
        yield f"- {_code(ranges(hosts))} {_code(topic.check)}{since}"
        labels = ("expected", "found", "why", "fix by hand" if evidence.manual else "fix")
        yield from (f"  - {label}: {_code(text)}" for label, text in zip(labels, evidence[:4], strict=True) if text)
    if others := [host for _, hosts in variants[_MOST_VARIANTS:] for host in hosts]:
        yield f"- {_code(ranges(others))} {_code(topic.check)}, with other evidence"


def _section(title: str, items: Sequence[Topic | str]) -> Iterator[str]:
    if not items:
        return
    yield f"\n## {title}\n"
    for item in items[:_MOST_ITEMS]:
        yield from _topic(item) if isinstance(item, Topic) else [f"- {item}"]
    if len(items) > _MOST_ITEMS:
        yield f"- and {len(items) - _MOST_ITEMS:,} more; `nodeproof report` shows all"


def _sections(digest: Digest) -> dict[str, Sequence[Topic | str]]:
    groups = digest.groups
    return {
        "Refused": [_code(refusal) for refusal in digest.run.refusals],
        TITLES["new"]: groups["new"],
        "Newly unknown": [f"{_code(ranges(hosts))} {_code(check)}" for check, hosts in digest.newly_unknown.items()],
        TITLES["fixed"]: groups["fixed"],
        "Checked again": [f"{_code(ranges(hosts))} {_code(check)}" for check, hosts in digest.known_again.items()],
        "Out of service": [f"{_code(ranges(hosts))}: {_code(why)}" for why, hosts in digest.out_of_service.items()],
        "Drained": [f"{_code(ranges(hosts))}: {_code(reason)}" for reason, hosts in digest.drained.items()],
        "Resumed": [_code(ranges(digest.resumed))] if digest.resumed else [],
        TITLES["still"]: groups["still"],
        TITLES["fail"]: groups["fail"],
        TITLES["unknown"]: [
            *groups["unknown"],
            *(
                f"{_code(ranges(hosts))} failed {_code(checks)} when last checked"
                for checks, hosts in digest.last_seen_failing.items()
            ),
        ],
        "Live tests failed, and not passed since": [
            f"{_code(ranges(hosts))} {_code(failure)}" for failure, hosts in digest.earlier_live_failures.items()
        ],
        "Waivers about to expire": [
            f"{_code(waived_hosts(waiver))} {_code(waiver['check'])} until {waiver['expires']} "
            f"({time_left(waiver)}): {_code(waiver['reason'])}"
            for waiver in digest.expiring
        ],
        TITLES["warn"]: groups["warn"],
        TITLES["waived"]: groups["waived"],
        "Changes": [
            f"{_code(ranges(hosts))} {_code(change.check)}: {change.state}"
            + (f", {_code(change.error)}" if change.error else "")
            for change, hosts in digest.changes
        ],
    }


def render(run: Run, comparison: Comparison | None = None) -> str:
    digest = Digest(run, comparison)
    lines = [f"# {digest.title}"]
    for label, text in digest.caveats.items():
        lines += ["", f"{label}: {_code(text)}"]
    if digest.news:
        lines += ["", digest.news]
    for title, items in _sections(digest).items():
        lines += _section(title, items)
    size = f"{counted(len(run.results), 'check')} on {counted(len(digest.standings), 'node')}"
    lines.append(f"\nRun {_code(run.id)} ({run.command}), {minute(run.started)}: {size}.")
    return "\n".join(lines) + "\n"
