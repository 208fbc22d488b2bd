import ipaddress
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeproof.formats import FormatError, ip


def test_real_interfaces_and_routes(lab):
    lab.run(
        "cn01",
        "ip link add t0 mtu 9000 type veth peer name t1 && ip link set t0 up && "
        "ip addr add 192.0.2.1/24 dev t0 label t0:1 && ip route add blackhole 192.0.2.128/25",
    )
    found = {each.name: each for each in ip.interfaces(json.loads(lab.run("cn01", "ip -j addr").stdout))}
    assert found["lo"].is_loopback and found["lo"].running
    assert not found["t0"].is_loopback and not found["t0"].running
    assert found["t0"].mtu == 9000
    assert (found["t0"].addresses, found["t0"].labels) == ((ipaddress.ip_interface("192.0.2.1/24"),), ("t0:1",))
    sources = ip.sources_by_interface(json.loads(lab.run("cn01", "ip -j route").stdout), 4)
    assert [str(network) for network in sources["t0"].networks(4)] == ["192.0.2.0/25"]


def test_every_hop_of_a_default_route_counts():
    sources = ip.sources_by_interface([{"dst": "default", "nexthops": [{"dev": "a"}, {"dev": "b"}]}], 6)
    assert {name: each.spans for name, each in sources.items()} == dict.fromkeys("ab", ((0, 2**128 - 1),))


@given(st.lists(st.tuples(st.integers(0, 15), st.integers(28, 32), st.sampled_from("abc")), max_size=6))
def test_the_longest_prefix_wins(entries):
    routes = [(ipaddress.ip_network((base, length), strict=False), device) for base, length, device in entries]
    sources = ip.sources_by_interface([{"dst": str(network), "dev": device} for network, device in routes], 4)
    for address in range(17):
        matching = [(net.prefixlen, device) for net, device in routes if ipaddress.ip_address(address) in net]
        wanted = {device for length, device in matching if length == max(matching)[0]}
        assert {device for device in sources if address in sources[device]} == wanted


@pytest.mark.parametrize("listing", [None, ["text"], [{"ifname": "a", "dst": "nowhere"}]])
def test_other_json_is_refused(listing):
    with pytest.raises(FormatError):
        ip.interfaces(listing)
    with pytest.raises(FormatError):
        ip.sources_by_interface(listing, 4)
