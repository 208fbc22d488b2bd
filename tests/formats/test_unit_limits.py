import pytest

from nodeproof.formats import FormatError, unit_limits
from nodeproof.formats.limits_conf import UNLIMITED


@pytest.mark.parametrize(
    ("item", "text", "limits"),
    [
        ("memlock", "[Service]\nLimitMEMLOCK=infinity", [(UNLIMITED, UNLIMITED)]),
        ("memlock", "[Service]\n LimitMEMLOCK = 64K:1.5M\r\n", [(64, 1536)]),
        ("memlock", "[Service]\nLimitMEMLOCK=65536", [(64, 64)]),
        ("memlock", "[Service]\nLimitMEMLOCK=unlimited\nLimitMEMLOCK=\nLimitMEMLOCK=2M:1M", []),
        ("memlock", "[Unit]\nLimitMEMLOCK=1M\n[Service]\n#LimitMEMLOCK=1M", []),
        ("nofile", "[Service]\nLimitNOFILE=4K\nLimitNOFILE=1024:infinity", [(1024, UNLIMITED)]),
    ],
)
def test_assignments(item, text, limits):
    assert [(each["soft"], each["hard"]) for _, each in unit_limits.assignments(text, item)] == limits


def test_an_old_systemd_shows_one_number_for_both_sides():
    shown = unit_limits.shown("LimitMEMLOCK=18446744073709551615\n", "LimitMEMLOCK", "memlock")
    assert shown == {"soft": UNLIMITED, "hard": UNLIMITED}


def test_a_missing_property():
    with pytest.raises(FormatError, match="LimitMEMLOCK"):
        unit_limits.shown("", "LimitMEMLOCK", "memlock")
