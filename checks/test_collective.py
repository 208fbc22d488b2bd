"""An all-reduce over the nodes. `-m "not live"` leaves it out."""

import pytest

from nodeproof.pytest_plugin import require


@pytest.mark.live
def test_all_reduce(collective):
    require(collective)
