"""A two-node job. Each rank listens on its host name's address, as gloo does, and sends the other a megabyte.

The nodes share no files, so the ranks learn each other's names and ports through srun's output and input.
"""

import os
import signal
import socket
import subprocess
import sys

DATA = bytes(range(256)) * 4096
SECONDS = int(sys.argv[1])


def give_up(*_):
    print("the ranks did not start", flush=True)
    os._exit(1)


def launch():
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(2 * SECONDS)
    pipe = subprocess.PIPE
    command = ["srun", "--kill-on-bad-exit", "python3", *sys.orig_argv[1:], "rank"]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1) as srun:
        places = []
        for line in srun.stdout:
            if line.startswith("listening "):
                places.append(line.split()[1])
                if len(places) == 2:
                    signal.alarm(0)
                    print(*places, file=srun.stdin)
    sys.exit(srun.returncode)


def send(place):
    host, port = place.split(":")
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(DATA)


def receive(listener):
    with listener.accept()[0] as connection:
        if connection.makefile("rb").read() != DATA:
            sys.exit("the data came changed")


def rank():
    socket.setdefaulttimeout(SECONDS)
    listener = socket.create_server((socket.gethostname(), 0))
    own = f"{socket.gethostname()}:{listener.getsockname()[1]}"
    print("listening", own, flush=True)
    (peer,) = set(input().split()) - {own}
    if os.environ["SLURM_PROCID"] == "0":
        send(peer)
        receive(listener)
    else:
        receive(listener)
        send(peer)


if sys.argv[-1] == "rank":
    rank()
else:
    launch()
