"""A batch job on each idle node. `-m "not live"` leaves it out."""

import pytest

from nodeproof.pytest_plugin import require


@pytest.mark.live
def test_a_job_runs(live_job):
    require(live_job)
