"""The output of nccl-tests, and NCCL's log."""

import re

import pytest

from nodeproof.formats import FormatError, nccl_log, nccl_tests
from nodeproof.live.collective import bus_bandwidth
from support import needs

ROW = "  1024  256  float  sum  -1  10.0  0.10  0.15  {}  10.0  0.10  0.15  {}"
HEADER = "#  size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong\n"


def sample(name):
    return needs.shared(f"samples/nccl-tests/{name}").read_text()


def test_every_row_of_every_sample_is_read():
    paths = sorted(needs.shared("samples/nccl-tests").iterdir())
    assert len(paths) >= 9
    for path in paths:
        rows = [line for line in path.read_text().splitlines() if " float " in line]
        parsed = nccl_tests.parse(path.read_text()).rows
        assert [row.bus_bandwidth for row in parsed] == [float(row.split()[-6]) for row in rows], path
        assert [row.seconds * 1e6 for row in parsed] == pytest.approx([float(row.split()[-8]) for row in rows]), path


@pytest.mark.parametrize(
    ("name", "collective", "ranks"),
    [
        ("old-layout-allreduce.log", "all-reduce", 8),
        ("old-layout-allgather.log", "all-gather", 8),
        ("old-layout-reducescatter.log", "reduce-scatter", 8),
        ("old-layout-broadcast.log", "broadcast", 8),
        ("new-layout-mpirun-tag.txt", "all-reduce", 16),
    ],
)
def test_our_bus_bandwidth_is_the_one_that_nccl_tests_prints(name, collective, ranks):
    row = nccl_tests.parse(sample(name)).rows[-1]
    assert bus_bandwidth(row.size, row.seconds, ranks, collective) == pytest.approx(row.bus_bandwidth, rel=1e-3)


def test_ranks_and_whether_results_were_checked():
    unchecked = nccl_tests.parse(sample("new-layout-2node-k80.txt"))
    assert [gpu for _, gpu in unchecked.ranks.values()] == ["Tesla K80"] * 2
    assert (unchecked.wrong, unchecked.rows[0].checked) == (0, False)
    assert len(nccl_tests.parse(sample("old-layout-allreduce.log")).ranks) == 8
    cut_short = nccl_tests.parse(sample("new-layout-srun-label.txt"))
    assert (cut_short.wrong, cut_short.rows[0].checked) == (None, True)


def test_wrong_values_count_but_the_old_layouts_rounding_errors_do_not():
    footer = "\n# Out of bounds values : 0 OK\n"
    assert nccl_tests.parse(HEADER + ROW.format(0, "2e+03") + footer).wrong == 2000
    assert nccl_tests.parse(HEADER.replace("#wrong", "error") + ROW.format("2e-07", "1e+00") + footer).wrong == 0
    assert nccl_tests.parse(ROW.format("3e+00", "0e+00") + "\n# Out of bounds values : 2 FAILED").wrong == 2


def test_a_row_that_nccls_log_cuts_in_two_is_read():
    start, end = ROW.format(0, 0).split("-1")
    log = "cn01:7:7 [0] NCCL INFO Connected all rings\n"
    assert nccl_tests.parse(f"{start}-1{log}{log}{end}").rows == nccl_tests.parse(ROW.format(0, 0)).rows


@pytest.mark.parametrize("text", ["", HEADER, ROW.format(0, 0)[:-12], "Segmentation fault"])
def test_output_with_no_whole_row_is_refused(text):
    with pytest.raises(FormatError):
        nccl_tests.parse(text)


def test_the_network_is_found_in_every_real_log_that_names_one():
    logs = [path.read_text(errors="replace") for path in needs.shared("tickets").glob("*.log")]
    named = [(log, set(re.findall(r"NCCL INFO Using network (\w+)", log))) for log in logs]
    assert {"IB", "Socket"} <= {name for _, names in named for name in names}
    for log, names in named:
        assert {network.name for network in nccl_log.networks(log).values()} == names


def test_one_rank_on_sockets_puts_its_host_on_sockets():
    lines = ["a:1:1 [0] NCCL INFO NET/IB : No device found.", "a:1:1 [0] NCCL INFO Using network Socket"]
    lines += ["a:2:2 [1] NCCL INFO Using network IB", "[1,2]<stdout>:b:3:3 [0] NCCL INFO Using network Libfabric"]
    assert nccl_log.networks("\n".join(lines)) == {
        "a": nccl_log.Network("Socket", "NET/IB : No device found"),
        "b": nccl_log.Network("Libfabric"),
    }
