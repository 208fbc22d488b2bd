"""Ansible's inventory scripts, and the JSON that they and `ansible-inventory --list` print."""

import contextlib
import json
import os
import re
import selectors
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nodeproof.errors import InputError, Where
from nodeproof.site.inventory.hosts import WRAPPERS, Inventory
from nodeproof.site.yaml.source import MAX_DEPTH, MAX_FILE_BYTES, Map, Seq, Text, Tree, as_map, display, map_at, seq_at

TIMEOUT_VARIABLE = "NODEPROOF_INVENTORY_TIMEOUT"
_DEFAULT_SECONDS = "60"
_TAGS = {wrapper: tag for tag, wrapper in WRAPPERS.items()}


def seconds_allowed() -> float:
    given = os.environ.get(TIMEOUT_VARIABLE) or _DEFAULT_SECONDS
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", given) or not float(given):
        raise InputError(f"{TIMEOUT_VARIABLE} must be a number of seconds, not '{given}'")
    return float(given)


def output_of(command: Sequence[str], where: Where) -> bytes:
    """What a program on this machine prints, if it ends well and in time. Raises OSError if it cannot start."""
    shown, seconds = f"`{' '.join([Path(command[0]).name, *command[1:]])}`", seconds_allowed()
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
    ) as process:
        try:
            output, errors = _collect(process, time.monotonic() + seconds)
        except TimeoutError:
            raise InputError(f"{shown} did not end in {seconds:g} s; {TIMEOUT_VARIABLE} allows more", where) from None
        except OverflowError:
            raise InputError(f"{shown} printed more than {MAX_FILE_BYTES >> 20} MiB", where) from None
        finally:
            if process.returncode is None:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
    if status := process.returncode:
        ending = f"exited with {status}" if status > 0 else f"was ended by signal {-status}"
        last_lines = " | ".join(errors.decode(errors="replace").strip().splitlines()[-3:])[-400:]
        raise InputError(f"{shown} {ending}{': ' if last_lines else ''}{last_lines}", where)
    return output


def _collect(process: "subprocess.Popen[bytes]", deadline: float) -> tuple[bytes, bytes]:
    # Not communicate(): that has no cap, and waits for any daemon that has inherited a pipe.
    assert process.stdout and process.stderr
    output, errors = bytearray(), bytearray()
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, output)
        selector.register(process.stderr, selectors.EVENT_READ, errors)
        while time.monotonic() < deadline:
            ended = process.poll() is not None
            ready = selector.select(0 if ended else 0.05 if selector.get_map() else 0.002)
            if ended and not ready:
                return bytes(output), bytes(errors)
            for key, _ in ready:
                if not (chunk := os.read(key.fd, 1 << 16)):
                    selector.unregister(key.fileobj)
                key.data.extend(chunk)
            if len(output) + len(errors) > MAX_FILE_BYTES:
                raise OverflowError
    raise TimeoutError


def read_script(inventory: Inventory, path: Path) -> None:
    where = Where(display(path))

    def ask(*arguments: str) -> Map:
        try:
            output = output_of([str(path.absolute()), *arguments], where)
        except OSError as error:
            cause = "the program on its #! line is missing" if isinstance(error, FileNotFoundError) else error.strerror
            raise InputError(f"cannot be run: {cause}", where) from None
        if not output.strip() and arguments[0] == "--host":
            return map_at(where)
        return parse_json(output, f"its answer to {' '.join(arguments)}", where)

    document = ask("--list")
    hosts = read_listing(inventory, document, where)
    if "hostvars" not in as_map(document.find("_meta"), "_meta", where):
        for host in hosts:
            inventory.hosts[host].update(ask("--host", host))


def parse_json(data: str | bytes, what: str, where: Where) -> Map:
    def number(written: str) -> Text:
        return Text(written, where, plain=True)

    def tree(value: Any, depth: int) -> Tree:
        if depth > MAX_DEPTH:
            raise RecursionError
        if value is None or isinstance(value, Text):
            return value
        if isinstance(value, list):
            return seq_at(where, [tree(item, depth + 1) for item in value])
        if not isinstance(value, dict):
            return Text(str(value), where, plain=isinstance(value, bool))
        if len(value) == 1 and (tag := _TAGS.get(next(iter(value)))):
            return Text(str(*value.values()), where, tag=tag)
        return map_at(where, {Text(key, where): tree(item, depth + 1) for key, item in value.items()})

    try:
        document = tree(json.loads(data, parse_int=number, parse_float=number, parse_constant=number), 0)
    except RecursionError:
        raise InputError(f"{what} is nested more than {MAX_DEPTH} deep", where) from None
    except ValueError as error:
        raise InputError(f"{what} is {f'not JSON: {error}' if data.strip() else 'empty'}", where) from None
    if not isinstance(document, Map):
        raise InputError(f"{what} must be a JSON object", where)
    return document


def _names(tree: Tree, what: str, where: Where) -> list[Text]:
    names = [item for item in tree if isinstance(item, Text)] if isinstance(tree, Seq) else []
    if tree is not None and names != tree:
        raise InputError(f"{what} must be a list of names", where)
    return names


def read_listing(inventory: Inventory, document: Map, where: Where) -> list[str]:
    """Returns its hosts. As in Ansible, their names hold neither ranges nor ports."""
    hosts: dict[str, None] = {}
    for name, body in ((name, body) for name, body in document.items() if name != "_meta"):
        group = inventory.group(name, where)
        if not isinstance(body, Map):
            body = map_at(where, {Text("hosts", where): body})
        elif body and not body.keys() & {"hosts", "vars", "children"}:
            # Ansible would make a host of it, and a misspelt `hosts` would be contacted.
            raise InputError(f"the group '{name}' has none of hosts, vars and children", where)
        for host in _names(body.find("hosts"), f"the hosts of '{name}'", where):
            inventory.add_host(group, host, {}, where)
            hosts[str(host)] = None
        group.variables |= as_map(body.find("vars"), f"the vars of '{name}'", where)
        for child in _names(body.find("children"), f"the children of '{name}'", where):
            inventory.group(child, where)
            group.children[str(child)] = None
    of_hosts = as_map(as_map(document.find("_meta"), "_meta", where).find("hostvars"), "_meta.hostvars", where)
    for name, variables in of_hosts.items():
        if name in hosts:
            inventory.hosts[name].update(as_map(variables, f"the hostvars of '{name}'", where))
    return list(hosts)
