"""Every check that is described: those of the kinds, of the live tests, and of nodeproof itself."""

import re

from nodeproof.live.registry import LIVE_TESTS
from nodeproof.resources.descriptions import PLACEHOLDER, Check, described_in
from nodeproof.resources.kind import Kinds
from nodeproof.results import kind_of

WITHOUT_A_KIND = (
    *(check for test in LIVE_TESTS.values() for check in test.check_descriptions),
    *described_in(__file__, "checks.yml"),
)


def all_checks(kinds: Kinds) -> list[Check]:
    return [*(check for kind in kinds.values() for check in kind.check_descriptions), *WITHOUT_A_KIND]


def _fits(check: Check, name: str, kinds: Kinds) -> bool:
    kind, subject = kinds.get(kind_of(name)), name.partition(".")[2].partition(".")[0]
    if kind and kind.subjects and subject not in kind.subjects:
        return name == check.id
    return bool(re.fullmatch(".+".join(map(re.escape, PLACEHOLDER.split(check.id))), name, re.DOTALL))


def described(name: str, kinds: Kinds) -> Check | None:
    """The most exact description that fits a result's id."""
    fitting = (check for check in all_checks(kinds) if _fits(check, name, kinds))
    return max(fitting, key=lambda check: len(PLACEHOLDER.sub("", check.id)), default=None)


def paragraphs(check: Check) -> dict[str, tuple[str, ...]]:
    """What it judges and why, by heading."""
    return {
        "Judges": check.judges,
        "Passes when": check.passes,
        "Fails when": check.fails,
        "Warns when": check.warns,
        "`lint` judges": check.lint,
        "Why it matters": check.why,
    }
