"""How to reach a host, from Ansible's connection variables and the command line."""

import os
import re
import shlex
from dataclasses import dataclass, field

from nodeproof.errors import InputError, did_you_mean
from nodeproof.site import scalars
from nodeproof.site.source import Text, as_names, is_empty
from nodeproof.site.variables import Variables
from nodeproof.transport.endpoint import Endpoint

_CONNECTIONS = ("ssh", "local", "smart", "paramiko", "paramiko_ssh")


@dataclass(frozen=True)
class Login:
    """The command line's say. As in Ansible, a host's own variables override it."""

    user: str | None = None
    become: bool = False
    become_password: str | None = field(default=None, repr=False)
    ssh_config: str | None = None


def _setting(variables: Variables, *names: str) -> Text | None:
    for name in names:
        if name in variables and not is_empty(tree := variables.tree(name)):
            assert tree is not None
            if not isinstance(tree, Text):
                raise InputError(f"{name} must be a single value", tree.where)
            return tree
    return None


def _word(variables: Variables, *names: str) -> Text | None:
    """A setting that goes on the command line of ssh or sudo, where it must not read as an option."""
    text = _setting(variables, *names)
    if text and (text.startswith("-") or not text.isprintable() or text != text.strip()):
        raise InputError(f"{names[0]} cannot be {str(text)!r}", text.where)
    return text


def _ssh_arguments(variables: Variables) -> list[str]:
    words = []
    for name in ("ansible_ssh_args", "ansible_ssh_common_args", "ansible_ssh_extra_args"):
        if text := _setting(variables, name):
            try:
                words += shlex.split(text)
            except ValueError as error:
                raise InputError(f"{name}: {str(error).lower()}", text.where) from None
    return words


def endpoint_of(host: str, variables: Variables, login: Login, play_becomes: bool | None) -> Endpoint:
    connection = _setting(variables, "ansible_connection")
    if connection and connection.rpartition(".")[2].lower() not in _CONNECTIONS:
        hint = did_you_mean(connection, _CONNECTIONS[:2])
        raise InputError(f"ansible_connection cannot be '{connection}'{hint}", connection.where)
    options = []
    if user := _word(variables, "ansible_user", "ansible_ssh_user") or login.user:
        options += ["-l", str(user)]
    if port := _setting(variables, "ansible_port", "ansible_ssh_port"):
        if not re.fullmatch(r"[0-9]{1,5}", port) or not 0 < int(port) < 65536:
            raise InputError(f"ansible_port cannot be '{port}'", port.where)
        options += ["-p", str(port)]
    if key := _word(variables, "ansible_ssh_private_key_file", "ansible_private_key_file"):
        options += ["-i", os.path.expanduser(key)]
    extra, ssh_config = _ssh_arguments(variables), login.ssh_config
    extra = [part for word in extra for part in (["-F", word[2:]] if re.match(r"-F.", word) else [word])]
    if "-F" in extra[:-1]:  # kept apart, because a bastion is looked up in the same file
        index = extra.index("-F")
        ssh_config = os.path.expanduser(extra[index + 1])
        del extra[index : index + 2]
    become = login.become if play_becomes is None else play_becomes
    if flag := _setting(variables, "ansible_become"):
        if scalars.as_flag(flag) is None:
            raise InputError(f"ansible_become must be true or false, not '{flag}'", flag.where)
        become = bool(scalars.as_flag(flag))
    if become and (method := _setting(variables, "ansible_become_method")) and not method.endswith("sudo"):
        raise InputError(f"ansible_become_method cannot be '{method}'; only sudo is supported", method.where)
    password = login.become_password
    if become and password is None:
        password = _setting(variables, "ansible_become_password", "ansible_become_pass")
    python = _word(variables, "ansible_python_interpreter")
    path = as_names(variables.tree("nodeproof_path"), "nodeproof_path") if "nodeproof_path" in variables else []
    return Endpoint(
        name=host,
        address=str(_word(variables, "ansible_host", "ansible_ssh_host") or host),
        local=bool(connection and connection.lower().endswith("local")),
        ssh_options=(*options, *extra),
        ssh_config=ssh_config,
        become=become,
        become_user=str(_word(variables, "ansible_become_user") or "root"),
        become_password=None if password is None else str(password),
        python=python.removeprefix("/usr/bin/env ") if python and not python.startswith("auto") else None,
        path=tuple(directory for entry in path for directory in entry.split(":")),
    )
