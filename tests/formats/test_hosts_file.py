import ipaddress

import pytest

from nodeproof.formats.hosts_file import off_loopback

RETIRED = "# overridden by nodeproof: "


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("127.0.1.1\tcn1.lab cn1\n# end\n", f"{RETIRED}127.0.1.1\tcn1.lab cn1\n10.0.0.1 cn1.lab cn1\n# end\n"),
        ("127.0.0.1 cn1 localhost  cn10 # cn1", "127.0.0.1 localhost  cn10 # cn1\n10.0.0.1 cn1\n"),
        ("::1 localhost CN1\n10.0.0.1 cn1\n", "::1 localhost\n10.0.0.1 cn1\n"),
        ("#127.0.1.1 cn1\nnonsense cn1\n10.0.0.1 cn1\n", "#127.0.1.1 cn1\nnonsense cn1\n10.0.0.1 cn1\n"),
    ],
)
def test_only_the_hosts_own_names_move(before, after):
    def edit(text):
        return off_loopback(text, lambda name: name.lower().split(".")[0] == "cn1", "cn1", address)

    address = ipaddress.ip_address("10.0.0.1")
    assert edit(before) == after
    assert edit(after) == after
