import resource
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeproof.formats import FormatError, limits_conf
from nodeproof.formats.limits_conf import UNLIMITED, Entry


@pytest.mark.parametrize(
    ("line", "entry"),
    [
        ("* - memlock unlimited", Entry("*", ("soft", "hard"), "memlock", UNLIMITED)),
        ("@Staff\tHARD NOFILE 4096# why\r\n", Entry("@Staff", ("hard",), "nofile", 4096)),
        ("root soft stack -1", Entry("root", ("soft",), "stack", UNLIMITED)),
        ("* soft memlock 64G", Entry("*", ("soft",), "memlock", 64)),
        ("#* soft core 0", None),
        ("* soft core", None),
        ("* both core 0", None),
        ("* soft core lots", None),
        ("* soft core\xa00", None),
    ],
)
def test_a_line(line, entry):
    assert limits_conf.parse_line(line) == entry


@given(st.integers(0, 2**40) | st.just(UNLIMITED))
def test_a_shown_limit_reads_back(limit):
    parsed = limits_conf.parse(f"# note\n* hard nproc {limits_conf.show(limit)}", "f")
    assert parsed == [Entry("*", ("hard",), "nproc", limit, "f", 2)]


@pytest.mark.parametrize("item", limits_conf.RESOURCES)
def test_process_limits_agree_with_the_kernel(item):
    unit = 1 if item in ("nofile", "nproc") else 1024
    limits = resource.getrlimit(getattr(resource, f"RLIMIT_{item.upper()}"))
    soft, hard = (UNLIMITED if limit == resource.RLIM_INFINITY else limit // unit for limit in limits)
    assert limits_conf.of_process(Path("/proc/self/limits").read_text(), item) == {"soft": soft, "hard": hard}


def test_missing_process_limits():
    with pytest.raises(FormatError):
        limits_conf.of_process("", "memlock")


@pytest.mark.parametrize(
    ("command", "items"),
    [
        ("ulimit -Sn 512", ["nofile"]),
        ("ulimit -n -S $MOST -l64", ["memlock", "nofile"]),
        ("ulimit -S 100", ["fsize"]),
        ("ulimit -Hn", []),
        ("ulimit -n > /tmp/a", []),
        ("prlimit --pid 1 --stack=8192:", ["stack"]),
    ],
)
def test_which_limits_a_shell_command_sets(command, items):
    assert [item for item in limits_conf.RESOURCES if limits_conf.sets(command, item)] == items
