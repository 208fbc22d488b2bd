import pytest

from support.firewalls import TOOLS, Firewall


@pytest.fixture(params=TOOLS)
def firewall(request, lab):
    """Each tool in turn, or those that the test names through indirect parameters."""
    return Firewall(lab, request.param)
