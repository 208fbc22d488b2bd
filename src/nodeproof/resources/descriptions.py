"""What a kind or a live test says about its own checks. `explain`, the reference pages and the engine read it."""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Annotated

import yaml
from pydantic import ValidationError

from nodeproof.formats.yaml_loader import SAFE_LOADER
from nodeproof.resources.schema import Schema, one_or_many

PLACEHOLDER = re.compile(r"\b[A-Z]{3,}\b")
_Texts = Annotated[tuple[str, ...], one_or_many]


class Check(Schema):
    id: str
    """With capitals for the parts that a role chooses, as in `rdma.NAME.mtu`."""
    judges: _Texts = ()
    passes: _Texts = ()
    fails: _Texts = ()
    warns: _Texts = ()
    lint: _Texts = ()
    """What `lint` judges, from the roles alone."""
    why: _Texts
    """What goes wrong for jobs when it fails."""
    apply: _Texts = ()
    """Left out, apply changes nothing."""
    keys: _Texts = ()
    """The role keys that set it. Those of its own kind are written without the kind."""
    hardware: bool = False
    """A failure needs a repair, so only a person lifts the drain that it causes."""
    critical_only_by_name: bool = False
    """A glob in a role's `critical` does not cover it."""
    only_warns_in_apply: bool = False
    """In `plan` and `apply`, a failure is a warning."""

    @cached_property
    def glob(self) -> str:
        return PLACEHOLDER.sub("*", self.id)


def described_in(module_file: str, name: str) -> tuple[Check, ...]:
    """The checks that are listed in the YAML file `name`, beside a module."""
    with Path(module_file).with_name(name).open("rb") as file:
        entries = yaml.load(file, SAFE_LOADER)
    if not isinstance(entries, list):
        raise ValueError(f"{name} must be a list of checks, each starting with `- id:`")
    checks: dict[str, Check] = {}
    for number, entry in enumerate(entries, 1):
        try:
            check = Check.model_validate(entry)
        except ValidationError as error:
            first = error.errors()[0]
            raise ValueError(": ".join(map(str, [f"{name}, check {number}", *first["loc"], first["msg"]]))) from None
        if checks.setdefault(check.id, check) is not check:
            raise ValueError(f"{name} describes {check.id} twice")
    return tuple(checks.values())


def subjects_of(checks: Iterable[Check]) -> tuple[str, ...]:
    """The second parts of their ids."""
    return tuple(sorted({check.id.split(".")[1] for check in checks}))
