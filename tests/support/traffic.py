"""Many real connections at once from cn01 to the head, each with two questions and their answers."""

import contextlib
import ipaddress
import json
import subprocess
from typing import NamedTuple

from support.firewalls import HEAD

PORTS = range(7000, 7008)
GROUPS = (1, 2, 5, 9)
_FIRST_SOURCE = {4: "10.10.2.0", 6: "fd00:10::2:0"}
_COMMON = """
import json, select, socket, struct, subprocess, sys, time
def opened(address, protocol):
    kind = socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM
    end = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)
    end.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    # Closing resets, so that nothing is sent later, under the next rules.
    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    end.setblocking(False)
    return end
ends, heard = [], []
def obey(order):
    answer = None
    if order[0] == "ip":
        subprocess.run(order, check=True)
    elif order[0] == "close":
        answer = heard[:]
        heard.clear()
        while ends:
            ends.pop().close()
    else:
        answer = talk(*order[1:])
    print(json.dumps(answer), flush=True)
"""
_SERVER = f"""{_COMMON}
fixed = {{}}
for address in {list(HEAD.values())}:
    for port in {PORTS}:
        for protocol in ("tcp", "udp"):
            end = opened(address, protocol)
            end.bind((address, port))
            if protocol == "tcp":
                end.listen(4096)
            fixed[end] = protocol
print("null", flush=True)
while True:
    ready = select.select([sys.stdin, *fixed, *ends], [], [])[0]
    for end in ready:
        try:
            if fixed.get(end) == "tcp":
                ends.append(end.accept()[0])
            elif end in fixed:
                data, peer = end.recvfrom(9)
                heard.append(peer[:2])
                end.sendto(data, peer)
            elif end is not sys.stdin:
                data = end.recv(9)
                heard.append(end.getpeername()[:2])
                end.send(data)
        except OSError:
            if end in ends:
                ends.remove(end)
                end.close()
    if ready == [sys.stdin]:
        obey(json.loads(sys.stdin.readline() or sys.exit()))
"""
# Silence counts as a drop only once all that should get through has.
_CLIENT = f"""{_COMMON}
def talk(protocol, tries):
    answers, awaited = {{}}, set()
    for source, source_port, target, port, expected in tries:
        end = opened(source, protocol)
        end.bind((source, source_port))
        end.connect_ex((target, port))
        ends.append(end)
        answers[end] = 0
        if expected:
            awaited.add(end)
    asking, listening, deadline = set(answers), set(), time.monotonic() + 10
    while asking or listening:
        wait = deadline - time.monotonic() if awaited & (asking | listening) else 0.03
        readable, writable, _ = select.select(listening, asking, [], max(0, wait))
        if not readable and not writable:
            break
        for end in readable + writable:
            asking.discard(end)
            listening.discard(end)
            try:
                if end in writable:
                    end.send(b"?")
                    listening.add(end)
                elif end.recv(9):
                    answers[end] += 1
                    if answers[end] < 2:
                        asking.add(end)
            except OSError:
                pass
    return [count == 2 for count in answers.values()]
print("null", flush=True)
for line in sys.stdin:
    obey(json.loads(line))
"""


def source(version, group, port):
    """Each connection has an address of its own, since dynamic sets go by address."""
    return str(ipaddress.ip_address(_FIRST_SOURCE[version]) + group * len(PORTS) + port - PORTS[0])


class Try(NamedTuple):
    source: str
    source_port: int
    target: str
    port: int
    expected: bool = False
    """Whether to wait long for it."""


class Traffic:
    """Neighbours are fixed, so that the rules for finding them count only where a test asks."""

    def __init__(self, lab, stack: contextlib.ExitStack):
        self._macs = {
            node: lab.run(node, "cat /sys/class/net/eth0/address").stdout.strip() for node in ("head", "cn01")
        }
        sources = [source(version, group, port) for version in HEAD for group in GROUPS for port in PORTS]
        on_client = [f"address add {address} dev eth0 {'nodad' * (':' in address)}" for address in sources]
        on_client += [" ".join(self._fixed(address, "head")) for address in HEAD.values()]
        lab.run("cn01", "ip -batch -", "\n".join([*on_client, ""]))
        lab.run("head", "ip -batch -", "".join(" ".join(self._fixed(address, "cn01")) + "\n" for address in sources))
        lab.run("head", "echo 0 >/proc/sys/net/ipv4/tcp_synack_retries")
        self._ends = {}
        for node, program in (("head", _SERVER), ("cn01", _CLIENT)):
            command = lab.enter(node, ["python3", "-c", program])
            self._ends[node] = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )
            assert self._ends[node].stdout.readline()

    def _fixed(self, address, owner):
        return ["neighbour", "replace", address, "lladdr", self._macs[owner], "dev", "eth0"]

    def _order(self, node, *order):
        print(json.dumps(order), file=self._ends[node].stdin, flush=True)
        return json.loads(self._ends[node].stdout.readline())

    def talk(self, protocol, tries):
        """Whether each carries data both ways."""
        return self._order("cn01", "talk", protocol, tries)

    def talk_to_a_stranger(self, protocol, attempt):
        """Whether it does so both when the client has to find the head, and when the head has to find the client."""
        for node, address, owner in (("cn01", attempt.target, "head"), ("head", attempt.source, "cn01")):
            attempt = attempt._replace(source_port=attempt.source_port + 1)
            self._order(node, "ip", "neighbour", "delete", address, "dev", "eth0")
            (talked,) = self.talk(protocol, [attempt])
            self._order(node, "ip", *self._fixed(address, owner))
            if not talked:
                return False
        return True

    def hang_up(self):
        """The addresses and source ports from which the head has had data."""
        self._order("cn01", "close")
        return set(map(tuple, self._order("head", "close")))
