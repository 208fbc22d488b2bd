"""The system's ssh, for what paramiko cannot do: host certificates, Kerberos, ProxyCommand, hardware keys."""

import math
import re

from nodeproof.transport.endpoint import NodeDown, TransportError
from nodeproof.transport.ssh import known_hosts
from nodeproof.transport.ssh.ssh_config import SshConfig
from nodeproof.transport.stream import ProcessStream, Stream

LOGIN_ADVICE = "check that `ssh HOST` logs in without a prompt; -u sets the user, and ssh-agent holds locked keys"


def command(config: SshConfig, accept_new_keys: bool, seconds_left: float, *first: str) -> list[str]:
    """An ssh command line up to the destination. For each option, ssh keeps the first value that it is given."""
    settings = {
        "BatchMode": "yes",
        # Even where ssh_config says `no`, a changed key is refused.
        "StrictHostKeyChecking": "accept-new" if accept_new_keys or config.accepts_new_keys else "yes",
        "ConnectTimeout": max(1, math.ceil(config.connect_timeout(seconds_left))),
        "LogLevel": "ERROR",
        "RemoteCommand": "none",
        "ClearAllForwardings": "yes",
        "ForwardAgent": "no",
        "ForwardX11": "no",
        "PermitLocalCommand": "no",
    }
    ours = [f"-o{name}={value}" for name, value in settings.items()]
    # Between -t and -T the last one wins, and a terminal would echo and mangle what is sent.
    return ["ssh", *first, *ours, *config.options, "-T", "--", config.destination]


def without_jump(options: tuple[str, ...]) -> tuple[str, ...]:
    """`options` less -J, which ssh will not take beside a ProxyCommand."""
    kept = []
    words = iter(options)
    for word in words:
        if word == "-J":
            next(words, None)
        elif not word.startswith("-J"):
            kept.append(word)
    return tuple(kept)


def explain(config: SshConfig, output: str) -> TransportError:
    if "REVOKED HOST KEY" in output or "revoked by file" in output:
        return known_hosts.revoked_key()
    if "IDENTIFICATION HAS CHANGED" in output:
        offending = re.search(r"Offending \S+ key in (.+):\d+", output)
        return known_hosts.changed_key(config, offending[1] if offending else "")
    if "Host key verification failed" in output and (invalid := re.search(r"Certificate invalid: (.+)", output)):
        return known_hosts.invalid_certificate(invalid[1].strip())
    if "Host key verification failed" in output:
        return known_hosts.unknown_key()
    if config.jumps and ("Stdio forwarding request failed" in output or "UNKNOWN port 65535" in output):
        return NodeDown("the bastion cannot reach it")
    last_line = (output.strip().splitlines() or ["ssh gave no reason"])[-1][:300]
    if "Permission denied" in output or "authentication failures" in output:
        return TransportError(
            f"login as {config.get('user')} was refused ({last_line.rpartition(': ')[2]})", LOGIN_ADVICE
        )
    return NodeDown(last_line.removeprefix("ssh: "))


def open_stream(config: SshConfig, ssh: list[str], remote_command: str) -> Stream:
    return ProcessStream(
        "ssh", [*ssh, remote_command], lambda status, output: explain(config, output) if status == 255 else None
    )
