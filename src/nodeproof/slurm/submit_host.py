"""Finding a machine whose Slurm is that of the inventory's cluster."""

import contextlib
import shutil
import socket
import subprocess
from collections.abc import Sequence

from nodeproof.slurm.client import NoSlurm, SubmitHost
from nodeproof.slurm.names import Host, is_loopback
from nodeproof.slurm.states import SlurmNodes
from nodeproof.transport.connector import Connector
from nodeproof.transport.endpoint import Endpoint, TransportError
from nodeproof.transport.ssh.ssh_config import SshConfig

THIS_MACHINE = Endpoint("this machine", local=True)
_HOSTS_COMPARED = 4


def _destination(endpoint: Endpoint, timeout: float) -> str | None:
    """The name that ssh dials for a host, if that means on this machine what it would mean to Slurm here."""
    if endpoint.local:
        return None
    try:
        config = SshConfig.of(endpoint, timeout)
    except (TransportError, subprocess.TimeoutExpired):
        return None
    if config.jumps or config.enabled("proxycommand") or is_loopback(config.hostname):
        return None
    return config.hostname


def _addresses(name: str) -> set[object]:
    with contextlib.suppress(OSError, UnicodeError):
        return {entry[4][0] for entry in socket.getaddrinfo(name, None)}
    return set()


def _is_the_same_cluster(nodes: SlurmNodes, everyone: Sequence[Endpoint], timeout: float) -> bool:
    """Two clusters can both have a cn01, so SSH and Slurm must lead to the same machines."""
    known = [(endpoint, node) for endpoint in everyone if (node := nodes.find(Host(endpoint.name, endpoint.address)))]
    for endpoint, node in known[:_HOSTS_COMPARED]:
        destination = _destination(endpoint, timeout)
        if destination is None:
            return False
        in_slurm = {node.hostname, node.address} - {""}
        if destination not in in_slurm and not any(_addresses(destination) & _addresses(name) for name in in_slurm):
            return False
    return bool(known)


def may_be_in_the_cluster(everyone: Sequence[Endpoint], timeout: float) -> bool:
    """Whether this machine's own Slurm is worth asking. It is not where the hosts lie behind relays, as a lab's do."""
    if not shutil.which("sbatch"):
        return False
    spread_out = everyone[:: max(1, len(everyone) // _HOSTS_COMPARED)]
    return any(_destination(endpoint, timeout) for endpoint in spread_out)


def _is_the_inventorys(host: SubmitHost, everyone: Sequence[Endpoint], connector: Connector) -> bool:
    if host.session.endpoint == THIS_MACHINE:
        return _is_the_same_cluster(host.nodes, everyone, connector.timeout)
    if any(host.nodes.find(Host(endpoint.name, endpoint.address)) for endpoint in everyone):
        return True
    return bool(host.locate(everyone, connector))


def first_that_answers(
    candidates: Sequence[Endpoint],
    everyone: Sequence[Endpoint],
    connector: Connector,
    env: dict[str, str],
    user: str | None,
) -> SubmitHost:
    """The first candidate whose Slurm has some of `everyone`. Its session is the caller's to release."""
    problems = []
    for endpoint in candidates:
        try:
            session = connector.acquire(endpoint, connector.deadline())
        except TransportError as error:
            problems.append(f"{endpoint.name}: {error}")
            continue
        try:
            host = SubmitHost(session, env, user)
            if _is_the_inventorys(host, everyone, connector):
                return host
            problems.append(f"the Slurm on {endpoint.name} has none of these nodes")
        except NoSlurm as error:
            problems.append(str(error))
        connector.release(session)
    raise NoSlurm("; ".join(problems) or "there is no machine to submit from")
