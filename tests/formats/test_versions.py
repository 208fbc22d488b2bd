import itertools
import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeproof.formats import FormatError
from nodeproof.formats.versions import VersionRange, components


@pytest.mark.parametrize(
    ("wanted", "inside", "outside"),
    [
        ("12.4", "12.4.1", "12.40"),
        ("12.10", "12.10.0", "12.1"),
        ("12.0", "12", "12.1"),
        ("12.x", "12.9", "13.0"),
        (">=550.54", "550.127.05", "550.9"),
        (">12.4", "12.5", "12.4.1"),
        ("<=12.4", "12.4.1", "12.5"),
        (">= 12.4, < 13", "12.10", "13.0.1"),
        ("!=2.21", "2.22.3-1+cuda12.4", "2.21.5"),
        ("550.90.07", "550.90.7", "550.90.12"),
    ],
)
def test_comparison_at_the_precision_written(wanted, inside, outside):
    assert inside in VersionRange.parse(wanted)
    assert outside not in VersionRange.parse(wanted)


@pytest.mark.parametrize(
    "text", ["", "latest", "=>12", "~=12.4", ">=12 <13", "12,4", ">=12,4", ">=13,<12", "12.4-12.6"]
)
def test_bad_ranges(text):
    with pytest.raises(FormatError):
        VersionRange.parse(text)


def test_a_missing_version_is_not_compared():
    with pytest.raises(FormatError):
        components("N/A")


SIGNS = {">=": operator.ge, ">": operator.gt, "<": operator.lt, "<=": operator.le, "!=": operator.ne}
BOUNDS = st.tuples(st.sampled_from(sorted(SIGNS)), st.lists(st.integers(0, 2), min_size=1, max_size=2))


@given(st.lists(BOUNDS, min_size=1, max_size=3))
def test_a_range_is_refused_only_if_nothing_fits(bounds):
    text = ",".join(sign + ".".join(map(str, bound)) for sign, bound in bounds)
    fits = {
        f"{major}.{minor}": all(SIGNS[sign]([major, minor][: len(bound)], bound) for sign, bound in bounds)
        for major, minor in itertools.product(range(4), repeat=2)
    }
    if any(fits.values()):
        assert {version: version in VersionRange.parse(text) for version in fits} == fits
        assert str(VersionRange.parse(text)) == text
    else:
        with pytest.raises(FormatError):
            VersionRange.parse(text)
