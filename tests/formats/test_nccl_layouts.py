"""Invented runs of nccl-tests in each of its layouts, and invented logs of NCCL."""

import pytest

from nodeproof.formats import nccl_log, nccl_tests
from nodeproof.formats.nccl_tests import Row
from nodeproof.live.collective import bus_bandwidth

RUN = """\
# Using devices
#   Rank  0 {group}Pid   301 on    oak-1 device  0 [{bus}] Example X1 96GB
#   Rank 11 {group}Pid   302 on    oak-2 device  3 [{bus}] Example X2
#
#     size    count   type {names}    time  algbw  busbw {last}    time  algbw  busbw {last}
#      (B)  (elements)                (us) (GB/s) (GB/s)           (us) (GB/s) (GB/s)
         0        0  float {values}  12.50   0.00   0.00    N/A   12.75   0.00   0.00    N/A
  80000000 40000000   half {values}  20000   4.00   6.00 {right}  25000   3.20   4.80 {right}
"""
END = "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 2.7\n#\n"
OLD = {"group": "", "bus": "0x1a", "last": "error", "right": "2e-07"}
NEW = {"group": "Group  0 ", "bus": "0000:1a:00", "last": "#wrong", "right": "0"}
LAYOUTS = {
    "old all-gather": RUN.format(names="", values="", **OLD),
    "old all-reduce": RUN.format(names="redop", values="sum", **OLD),
    "old all-to-all": RUN.format(names="redop", values="", **OLD),
    "old broadcast": RUN.format(names="root", values="0", **OLD),
    "old reduce": RUN.format(names="redop  root", values="sum  0", **OLD),
    "new all-reduce": RUN.format(names="redop  root", values="sum  -1", **NEW),
    "new all-gather": RUN.format(names="redop  root", values="none  -1", **NEW),
}


@pytest.mark.parametrize("prefix", ["", " 0: ", "  [1,0]<stdout>:"], ids=["bare", "srun", "mpirun"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_report(layout, prefix):
    report = nccl_tests.parse("".join(prefix + line for line in (LAYOUTS[layout] + END).splitlines(keepends=True)))
    assert report.rows == [Row(0, "float", 12.5e-6, 0, False), Row(80_000_000, "half", 0.02, 6, True)]
    assert report.ranks == {0: ("oak-1", "Example X1 96GB"), 11: ("oak-2", "Example X2")}
    assert report.wrong == 0


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_run_that_is_cut_short_does_not_say_that_nothing_was_wrong(layout):
    assert nccl_tests.parse(LAYOUTS[layout]).wrong is None


@pytest.mark.parametrize(
    ("collective", "expected"), [("all-reduce", 6), ("all-gather", 3), ("reduce-scatter", 3), ("broadcast", 4)]
)
def test_the_bus_bandwidth_of_four_ranks_that_move_4_gb_a_second(collective, expected):
    assert bus_bandwidth(80_000_000, 0.02, 4, collective) == pytest.approx(expected)


def test_each_hosts_network_and_the_warnings_are_found_behind_any_prefix():
    log = """\
oak-1:30:41 [0] NCCL INFO NET/IB : Using [0]hca_a:1/RoCE [RO]; OOB eth7:192.0.2.1<0>
oak-1:30:41 [0] NCCL INFO Using network IB\r
2031-03-04T08:00:00.5Z: [1,9]<stdout>:oak-2.example:31:42 [1] net.cc:12 NCCL WARN NET/IB : Unable to open device hca_b
 9: oak-2.example:31:42 [1] NCCL INFO NET/IB : No device found.
 9: oak-2.example:31:42 [1] NCCL INFO Using network Socket
step 3 of 9 oak-3:32:43 [2] NCCL INFO Using network Some Plugin
oak-4:33:44 [3] NCCL INFO Channel 00 : 3[3] -> 4[0] [send] via NET/IB/0
NCCL WARN of no host
"""
    assert nccl_log.networks(log) == {
        "oak-1": nccl_log.Network("IB"),
        "oak-2.example": nccl_log.Network("Socket", "NET/IB : Unable to open device hca_b"),
        "oak-3": nccl_log.Network("Some Plugin"),
    }
    assert nccl_log.warnings(log) == ["NET/IB : Unable to open device hca_b", "of no host"]
