"""What the resolver tells a job. Prints JSON about this host's names or, given arguments, about other hosts'."""

import json
import socket
import sys
import threading
import time
from typing import Any, Dict, List

_PATIENCE = 10


def _look_up(name: str) -> Dict[str, Any]:
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        return {"addresses": [], "error": getattr(error, "strerror", None) or str(error)}
    addresses = [str(entry[4][0]).partition("%")[0] for entry in found]
    return {"addresses": sorted(set(addresses), key=addresses.index), "error": ""}


def _look_up_all(names: List[str]) -> Dict[str, Any]:
    """A name whose answer is late maps to None."""
    answers: Dict[str, Any] = dict.fromkeys(names)

    def work(name: str) -> None:
        answers[name] = _look_up(name)

    threads = [threading.Thread(target=work, args=(name,), daemon=True) for name in answers]
    deadline = time.monotonic() + _PATIENCE
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return dict(answers)


def main() -> None:
    hostname, fqdn = socket.gethostname(), socket.getfqdn()
    names = sys.argv[1:] or [hostname, fqdn]
    if sys.argv[1:]:
        # The inventory may spell a peer otherwise than the peer does, which most likely shares this host's domain.
        domains = {"", *(name[name.index(".") :] for name in (hostname, fqdn) if "." in name)}
        names += [name.partition(".")[0] + domain for name in names for domain in domains]
    print(json.dumps({"hostname": hostname, "fqdn": fqdn, "names": _look_up_all(names)}, sort_keys=True))
