"""Host names in saved rules. The rules are tried out with no network, so the node resolves the names beforehand."""

import ipaddress
import re
from collections.abc import Callable, Collection, Sequence

from nodeproof import probe
from nodeproof.facts import Facts, NoEvidence, Output

# The mounts are in a namespace that ends with the command.
_WITH_HOSTS = """hosts=$1; shift
mount -t tmpfs hosts /dev/shm && { cat /etc/hosts; printf '\\n%s\\n' "$hosts"; } >/dev/shm/hosts &&
mount --bind /dev/shm/hosts /etc/hosts && RESOLV_MULTI=on exec "$@\""""
_NAME = re.compile(r"(?=.*[A-Za-z])\w[\w.-]*", re.ASCII)
_MOST_TRIES = 20  # nft reports ten errors at a time


def in_iptables_rules(text: str) -> list[str]:
    rules = "\n".join(line for line in text.splitlines() if not line.lstrip().startswith("#"))
    lists = re.findall(r"\s(?:-s|-d|--source|--destination|--src|--dst)\s+(\S+)", rules)
    return [item.partition("/")[0] for items in lists for item in items.split(",")]


def in_nft_errors(stderr: str) -> list[str]:
    """nft quotes each line that it could not load, included files' too, and underlines the word."""
    quoted = re.findall(r"Could not resolve hostname.*\n(.*)\n([ ~]*)(\^+)", stderr)
    return [line[len(ahead) :][: len(mark)].strip('"') for line, ahead, mark in quoted]


def _hosts_lines(names: Collection[str], facts: Facts) -> str:
    lines = []
    try:
        answers = facts.json(probe.script("names", *sorted(names)))["names"]
        for name in sorted(names):
            if answers[name] is None:
                raise NoEvidence(f"the resolver gave no answer for {name} in time", "check the node's name servers")
            lines += sorted(f"{ipaddress.ip_address(address)} {name}" for address in answers[name]["addresses"])
    except (KeyError, TypeError, ValueError):
        raise NoEvidence("the resolver's answer cannot be read") from None
    return "\n".join(lines)


def tried(command: Sequence[str], names_in: Callable[[Output], list[str]], facts: Facts) -> Output | None:
    """The output of a command that loads rules. If it fails, it is run again with the addresses of their names."""
    output = facts.output(probe.run(*command))
    known: set[str] = set()
    for _ in range(_MOST_TRIES):
        if not output or not output.status:
            break
        if not (names := set(filter(_NAME.fullmatch, names_in(output))) - known):
            break
        known |= names
        hosts = _hosts_lines(known, facts)
        output = facts.output(probe.run("unshare", "--mount", "sh", "-c", _WITH_HOSTS, "sh", hosts, *command))
    return output
