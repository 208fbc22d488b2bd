import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodeproof.errors import InputError
from nodeproof.tickets.script import Requests, parse_script
from nodeproof.tickets.verify.requests import Machine, Partition, unmet_requests

SOUND = """\
#!/bin/bash
#SBATCH -N 2-4 -p gpu,debug  # it\u2019s urgent
#SBATCH --gres=gpu:a100:4 --mem 64G
##SBATCH --exclusive

#SBATCH --ntasks-per-node=4 -c8 --time=1-12
export NCCL_SOCKET_IFNAME="^docker0,lo" NCCL_DEBUG=INFO
# export NCCL_IB_DISABLE=1
export NCCL_IB_HCA=$(pick_hca) NCCL_ALGO=Tree
unset NCCL_DEBUG
PORT=${PORT:-29400}
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 100))
echo "say \u201chello\u201d"
cat > next.sh <<'END'
#SBATCH --nodes=9
END
srun torchrun --rdzv-endpoint="$head:$PORT" --master_port 6000 train.py
"""


def parsed(text):
    return parse_script("job.sh", text.encode())


def test_a_healthy_script_gives_its_requests_settings_and_ports():
    script = parsed(SOUND)
    assert script.problems == []
    assert script.requests == Requests(
        ["gpu", "debug"], 2, 4, None, 4, 8, gpus_per_node=4, gpu_type="a100", memory_mb=65536, minutes=2160
    )
    assert script.settings == {"NCCL_SOCKET_IFNAME": ("^docker0,lo", 7), "NCCL_ALGO": ("Tree", 9)}
    assert script.ports == {29400: 11, 6000: 17}


@pytest.mark.parametrize(
    ("option", "name", "value"),
    [
        ("-t 90", "minutes", 90),
        ("-t 1:30", "minutes", 2),
        ("-t 2:03:00", "minutes", 123),
        ("-t 1-0:05", "minutes", 1445),
        ("-t UNLIMITED", "minutes", None),
        ("--gres=gpu", "gpus_per_node", 1),
        ("--gres=nic:1,gpu:h100", "gpu_type", "h100"),
        ("-G v100:16", "gpus", 16),
        ("--mem=0", "memory_mb", 0),
        ("--mem-per-cpu=4000", "memory_per_cpu_mb", 4000),
        ("--nodes=$N", "nodes", None),
        ("--exclusive -N1", "exclusive", True),
    ],
)
def test_requests(option, name, value):
    assert getattr(parsed(f"#!/bin/sh\n#SBATCH {option}\n").requests, name) == value


@pytest.mark.parametrize(
    ("body", "kind", "line"),
    [
        ("python train.py --name \u201cbig run\u201d\n", "quotes", 2),
        ("#SBATCH -J \u2018big\u2019\n", "quotes", 2),
        ("#SBATCH -J 'big\n", "quotes", 2),
        ("#SBATCH \u2013nodes=2\n", "dash", 2),
        ("srun\xa0hostname\n", "space", 2),
        ("true\r\nfalse\r\n", "crlf", 2),
        ("module load cuda\n#SBATCH --gres=gpu:1\n", "late-sbatch", 3),
    ],
)
def test_problems(body, kind, line):
    script = parsed("#!/bin/bash\n" + body)
    assert [(problem.kind, problem.line) for problem in script.problems] == [(kind, line)]
    assert script.requests.gpus_per_node is None


def test_a_shift_starts_no_here_document():
    script = parse_script("job.sh", b"#!/bin/sh\nSIZE=$((1<<BITS))\nexport MASTER_PORT=29500\n#SBATCH -N2\n")
    assert (script.ports, [problem.kind for problem in script.problems]) == ({29500: 3}, ["late-sbatch"])


@pytest.mark.parametrize(
    ("option", "said"),
    [
        ("--gres=gpu:1", "it asks for 1 GPU on a node, and those in cpu that could serve have 0"),
        ("-n 9", "it asks for 9 CPUs in all, and 1 node of cpu can give it 8"),
    ],
)
def test_an_unmet_request_counts_in_proper_words(option, said):
    partitions = {"cpu": Partition([Machine("cn01", 8, 1000, {})], True, None, None)}
    script = parse_script("job.sh", f"#!/bin/sh\n#SBATCH {option}\n".encode())
    assert [problem.message for problem in unmet_requests(script, partitions)] == [said]


SLIPS = st.one_of(
    st.text(max_size=6), st.sampled_from(["'", '"', "<<", "$((", "\\\n", "=", "-", ":", "9" * 30, "\xb2"])
)


@pytest.mark.lengthy
@settings(max_examples=500)
@given(st.integers(0, len(SOUND)), st.integers(0, 8), SLIPS)
def test_a_script_with_any_slip_is_read_or_refused_by_name(place, cut, slip):
    text = SOUND[:place] + slip + SOUND[place + cut :]
    try:
        assert parse_script("job.sh", text.encode()).file == "job.sh"
    except InputError as error:
        assert "job.sh" in str(error)
