import bz2
import gzip
import lzma
import random
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodeproof.errors import InputError
from nodeproof.tickets.logs import sieve
from nodeproof.tickets.logs.clues import Clues
from nodeproof.tickets.logs.reading import BLOCK_BYTES, LONGEST_LINE, Line
from nodeproof.tickets.ticket import read_ticket

FAULT = "cn07:91:95 [0] misc/ibvwrap.cc:252 NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory"
LOG = f"starting\nepoch 1\n{FAULT}\n"


def prefixed(prefix):
    return "".join(prefix + line for line in LOG.splitlines(keepends=True))


FORMS = {
    "crlf": LOG.replace("\n", "\r\n"),
    "cr": LOG.replace("\n", "\r"),
    "no last newline": LOG.rstrip(),
    **{name: LOG.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    **{packer.__name__: packer.compress(LOG.encode()) for packer in (gzip, bz2, lzma)},
    "bzip2 -1": bz2.compress(LOG.encode(), 1),
    "packed utf-16": gzip.compress(LOG.encode("utf-16")),
    "broken bytes": b"\xff\xc3\0\0" + LOG.encode(),
    "colours": LOG.replace("ibv_reg_mr", "\x1b[1;31mibv_reg_mr\x1b[0m"),
    "pasted colours": LOG.replace("ibv_reg_mr", "^[[31mibv_reg_mr^[[0m"),
    "progress bar": LOG.replace("cn07", " 10%|#  |\r 20%|## |\rcn07"),
    "no-break spaces": LOG.replace(" ", "\xa0"),
    **{prefix: prefixed(prefix) for prefix in ("12: ", "[rank3]: ", "[1,4]<stdout>:", "2025-03-01T12:00:01Z ", "> ")},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_log_gives_the_same_cause_host_and_line(ticket_of, form):
    (cause,) = ticket_of(FORMS[form]).causes
    assert (cause.cause, cause.weight, cause.hosts, cause.evidence[0].line) == ("memlock-limit", 8, ["cn07"], 3)


@pytest.mark.parametrize("width", [60, 72, 80])
@pytest.mark.parametrize("inside_words", [False, True])
def test_wrapped_lines_are_joined(ticket_of, width, inside_words):
    def wrap(line):
        pieces = [line[at : at + width] for at in range(0, len(line), width)]
        return pieces if inside_words else textwrap.wrap(line, width)

    lines = ["Hello,", *wrap(FAULT), *wrap(FAULT.replace("cn07", "cn08")), "Thanks"]
    (cause,) = ticket_of("\n".join(lines)).causes
    assert (cause.weight, cause.hosts, cause.evidence[0].text) == (8, ["cn07", "cn08"], FAULT)


@pytest.mark.parametrize("before", [LONGEST_LINE - 60, BLOCK_BYTES - 60, 2 * BLOCK_BYTES - 60, 3 * BLOCK_BYTES])
def test_a_message_is_found_anywhere_in_a_very_long_line(ticket_of, before):
    ticket = ticket_of(f"first\n{'x' * before} {FAULT} {'y' * BLOCK_BYTES}\nKeyError: 'lr'\n")
    assert [(cause.weight, cause.evidence[0].line) for cause in ticket.causes] == [(8, 2), (6, 3)]
    assert len(ticket.causes[0].evidence[0].text) < 600


def test_a_rare_line_is_found_after_a_flood_of_others(ticket_of, monkeypatch):
    monkeypatch.setattr(sieve, "_IN_FULL", 1000)
    flood = "".join(f"NVRM: Xid (PCI:0000:3b:00): 13, pid={pid}, Graphics SM Warp\n" for pid in range(20_000))
    ticket = ticket_of(flood + "NVRM: Xid (PCI:0000:3b:00): 119, pid=7, GSP RPC\n" + flood)
    assert (ticket.causes[0].cause, ticket.causes[0].evidence[0].line) == ("gpu-hardware", 20_001)
    assert "sampled" in ticket.notes[0]


def test_a_fault_keeps_its_line_in_a_log_where_nothing_repeats(ticket_of):
    draw = random.Random(1)
    flood = "".join("".join(draw.choices("ghjkqvwxyz ", k=99)) + "\n" for _ in range(12_000))
    (cause,) = ticket_of(flood + FAULT).causes
    assert (cause.cause, cause.hosts, cause.evidence[0].line) == ("memlock-limit", ["cn07"], 12_001)


def test_a_fault_is_found_after_its_words_have_had_their_share_in_other_lines(ticket_of, monkeypatch):
    for name, value in (("_IN_FULL", 1000), ("_OF_ONE_KIND", 1000), ("_SPARE_BYTES_PER_BLOCK", 0)):
        monkeypatch.setattr(sieve, name, value)
    jumbled = " ".join(reversed(FAULT.split()))
    cause = ticket_of(f"{jumbled}\n" * 9000 + FAULT).causes[0]
    assert (cause.cause, cause.weight, cause.evidence[0].line) == ("memlock-limit", 8, 9001)


def test_a_cut_archive_is_read_as_far_as_it_goes(ticket_of):
    ticket = ticket_of(gzip.compress((LOG + "".join(f"step {n}\n" for n in range(9000))).encode())[:-500])
    assert ticket.causes[0].cause == "memlock-limit"
    assert "only its start could be read" in ticket.notes[0]


@pytest.mark.parametrize(("data", "said"), [(b"", "is empty"), (b" \n", "is empty"), (b"\x7fELF\2", "is not text")])
def test_what_is_no_log_is_refused(ticket_of, data, said):
    with pytest.raises(InputError, match=said):
        ticket_of(data)


def test_a_folder_is_read_whole_but_for_what_is_not_text(knowledge, tmp_path):
    (tmp_path / "ranks").mkdir()
    (tmp_path / "ranks/slurm-4711.out").write_text(LOG)
    (tmp_path / "core").write_bytes(b"\x7fELF\2")
    ticket = read_ticket([tmp_path, tmp_path / "ranks"], knowledge)
    assert ([cause.cause for cause in ticket.causes], ticket.clues.jobs) == (["memlock-limit"], {"4711"})
    assert len(ticket.logs) == 2
    assert ticket.notes == [f"{tmp_path}/core: left out, since it is not text"]


def test_clues(ticket_of):
    clues = ticket_of(
        "cn01:7:7 [0] NCCL INFO NCCL_IB_HCA set to mlx5\n"
        "cn01:7:7 [0] NCCL INFO NCCL_SOCKET_IFNAME set by environment to ^lo,docker.\n"
        "cn01:7:7 [0] NCCL INFO Bootstrap : Using ib0:10.1.0.1<0>\n"
        "cn01:7:7 [0] NCCL INFO cudaDriverVersion 12040\n"
        "NCCL version 2.21.5+cuda12.1\n"
        "cn01:7:9 [0] NCCL INFO NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/RoCE ; OOB ib0:10.1.0.1<0>\n"
        "cn01:7:9 [0] NCCL INFO Using network IB\n"
        "cn01:7:9 [0] NCCL INFO comm 0x1 rank 8 nranks 16 - Init START\n"
        "| NVIDIA-SMI 550.54.15    Driver Version: 550.54.15    CUDA Version: 12.4 |\n"
        "SLURM_JOB_NODELIST=cn[01-03]\n"
        "[c10d] waiting for master tcp://head:29500\n"
        "srun: job 4711 has been allocated resources\n"
    ).clues
    assert clues.as_json() == {
        "hosts": ["cn01", "cn02", "cn03", "head"],
        "addresses": ["10.1.0.1"],
        "ports": [29500],
        "ranks": [8],
        "jobs": ["4711"],
        "versions": {"cuda": ["12.1"], "driver": ["550.54.15"], "driver_cuda": ["12.4"], "nccl": ["2.21.5"]},
        "settings": {"NCCL_IB_HCA": "mlx5", "NCCL_SOCKET_IFNAME": "^lo,docker"},
        "interfaces": {"cn01": {"name": "ib0", "address": "10.1.0.1"}},
        "devices": {"cn01": ["mlx5_0:1", "mlx5_1:1"]},
        "networks": ["IB"],
        "host_of_rank": {"8": "cn01"},
    }


PIECES = ["NodeList=", "cn", "[", "]", "9-1", ":", "<", ">", "999.", "1", " ", "rank ", "port ", "NCCL_A=", "٣", "-"]


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_no_line_breaks_the_clues(text):
    clues = Clues()
    clues.read(Line("log", 1, text))
    assert all(0 < port < 65536 for port in clues.ports)
    assert not any(" " in host or host.startswith("-") for host in clues.hosts)
