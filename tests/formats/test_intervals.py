import ipaddress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeproof.formats import FormatError
from nodeproof.formats.intervals import Intervals, parse_ports

SPANS = st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), max_size=5)


def numbers(spans):
    return {number for low, high in spans for number in range(low, high + 1)}


@given(SPANS, SPANS)
def test_operations_agree_with_sets(first, second):
    one, other, these, those = Intervals.of(first), Intervals.of(second), numbers(first), numbers(second)
    for found, wanted in [(one | other, these | those), (one & other, these & those), (one - other, these - those)]:
        assert {number for number in range(42) if number in found} == wanted
        assert found == Intervals.of((number, number) for number in wanted)
        assert bool(found) == bool(wanted)


@given(SPANS)
def test_text_and_networks_give_the_same_set_back(spans):
    intervals = Intervals.of(spans)
    assert parse_ports(str(intervals)) == intervals
    assert {int(address) for network in intervals.networks(4) for address in network} == numbers(spans)


def test_a_small_ipv6_network_stays_ipv6():
    network = ipaddress.ip_network("::/120")
    assert list(Intervals.network(network).networks(6)) == [network]


def test_port_spellings():
    assert str(parse_ports("80, 1:22 ,23 - 25,\n")) == "1-25,80"
    assert str(parse_ports("0", lowest=0)) == "0"


@pytest.mark.parametrize(
    "text", ["0", "65536", "9-1", "ssh", "22 80", "-5", "1-2-3", pytest.param("9" * 5000, id="huge")]
)
def test_bad_ports(text):
    with pytest.raises(FormatError):
        parse_ports(text)
