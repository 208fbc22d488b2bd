"""Finding out what is so on lab nodes by means that owe nothing to nodeproof."""

import subprocess
import time

_LISTEN = """
import socket, sys
port = int(sys.argv[1])
dual = socket.has_dualstack_ipv6()
listener = socket.create_server(("", port), family=socket.AF_INET6 if dual else socket.AF_INET, dualstack_ipv6=dual)
print(flush=True)
sys.stdin.read()
"""
_CONNECT = """
import socket, sys
try:
    socket.create_connection((sys.argv[1], int(sys.argv[2])), 2).close()
    print("yes")
except OSError:
    print("no")
"""


def connects(lab, source, target, port, address=None):
    """Whether a real TCP connection from one node to another is made."""
    pipe = subprocess.PIPE
    with subprocess.Popen(lab.enter(target, ["python3", "-c", _LISTEN, str(port)]), stdin=pipe, stdout=pipe) as server:
        assert server.stdout.readline(), f"cannot listen on {port}"
        client = lab.enter(source, ["python3", "-c", _CONNECT, address or target, str(port)])
        return subprocess.run(client, capture_output=True, text=True, check=True).stdout.strip() == "yes"


def eventually(holds, seconds=60):
    deadline = time.monotonic() + seconds
    while not (outcome := holds()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.1)
    return outcome


def submit(lab, options="", command="sleep 600"):
    """A batch job of alice's; its id."""
    script = f"cd /tmp && runuser -u alice -- sbatch --parsable {options} --wrap '{command}'"
    return lab.run("head", script).stdout.strip()


def job_state(lab, job):
    """Like `RUNNING None` or `PENDING Resources`."""
    return lab.run("head", f"squeue -h -t all -j {job} -o '%T %r'", check=False).stdout.strip()


def jobs_share(lab, node="cn01"):
    """Whether two real one-CPU jobs run side by side on a node."""
    first = submit(lab, f"-n1 -w {node}")
    eventually(lambda: job_state(lab, first).startswith("RUNNING"))
    second = submit(lab, f"-n1 -w {node}")
    state = eventually(lambda: (now := job_state(lab, second)) not in ("", "PENDING None") and now)
    lab.run("head", f"scancel {first} {second}")
    eventually(lambda: not lab.run("head", f"squeue -h -j {first},{second}").stdout)
    return state.startswith("RUNNING")
