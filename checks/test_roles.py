"""One test for each check of each host's role."""

from nodeproof.pytest_plugin import require


def test_role(role_check):
    require(role_check)
