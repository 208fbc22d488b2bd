"""Playbooks: which hosts get which roles, and how an apply rolls out."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from nodeproof.errors import InputError, Where
from nodeproof.resources.schema import Schema, one_of, one_or_many
from nodeproof.site.source import Map, Seq, Text, as_map, as_names, display, is_empty, load_yaml
from nodeproof.site.validation import convert

LIVE_TESTS = ("ports", "rdma", "collective")


def _batch_size(text: str) -> str:
    if not re.fullmatch(r"[1-9][0-9]*|([1-9][0-9]?|100)%", text):
        raise ValueError(f"'{text}' is not a number of nodes or a share like 25%")
    return text


class _PlaySchema(Schema):
    name: str = ""
    hosts: Any
    roles: Any
    vars: Any = None
    become: bool | None = None
    serial: Annotated[tuple[Annotated[str, AfterValidator(_batch_size)], ...], one_or_many] = ()
    verify: Annotated[tuple[Annotated[str, one_of(*LIVE_TESTS)], ...], one_or_many] = ()


@dataclass(frozen=True)
class Play:
    where: Where
    hosts: str
    roles: list[Text]
    variables: Map
    become: bool | None
    serial: tuple[str, ...]
    verify: tuple[str, ...]

    def batches(self, hosts: list[str]) -> list[list[str]]:
        """`hosts` cut up by `serial`, whose last size repeats."""
        batches: list[list[str]] = []
        done = 0
        while done < len(hosts):
            size = self.serial[min(len(batches), len(self.serial) - 1)] if self.serial else "100%"
            count = max(1, math.floor(len(hosts) * int(size[:-1]) / 100)) if size.endswith("%") else int(size)
            batches.append(hosts[done : done + count])
            done += count
        return batches


def load_playbook(path: Path) -> list[Play]:
    tree = load_yaml(path)
    if not isinstance(tree, Seq) or not tree:
        where = Where(display(path)) if tree is None else tree.where
        raise InputError("a playbook is a list of plays, each starting with `- hosts:`", where)
    plays = []
    for item in tree:
        body = as_map(item, "a play", tree.where)
        play: _PlaySchema = convert(_PlaySchema, body, "", body.where)
        hosts, roles = as_names(body.find("hosts"), "hosts"), as_names(body.find("roles"), "roles")
        if not hosts:
            raise InputError("hosts: this is required", body.where)
        if is_empty(body.find("roles")):
            raise InputError("roles: this is required; write [] for a play that only sets variables", body.where)
        variables = as_map(body.find("vars"), "vars", body.where)
        plays.append(Play(hosts[0].where, ",".join(hosts), roles, variables, play.become, play.serial, play.verify))
    return plays
