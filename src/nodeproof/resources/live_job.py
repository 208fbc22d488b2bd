"""How `live job` submits its job, and what the job tries. `check` submits nothing, so it has nothing to judge here."""

import re
from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator

from nodeproof.resources.kind import Kind, Node, Rounds
from nodeproof.resources.schema import AbsolutePath, Count, Schema, one_or_many
from nodeproof.resources.verdict import Finding


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.@\\$+:/-]*", text):
        raise ValueError(f"'{text}' is not one name")
    return text


_Name = Annotated[str, AfterValidator(_name)]


class LiveJobSpec(Schema):
    user: _Name | None = None
    """An ordinary account that may run jobs. `--as-user` overrides it. With neither, the job is the SSH account's,
    unless that is or becomes root."""
    scratch: Annotated[tuple[AbsolutePath, ...], one_or_many] = ()
    """Directories that the job must be able to write to, besides its home. `%u` stands for the user's name."""
    gpus: Count | None = None
    """How many the job asks for. Left out, all that Slurm has on the node."""
    account: _Name | None = None
    """The Slurm account to charge. `--account` overrides it."""
    partition: _Name | None = None
    """Left out, the default partition if the node is in it. `--partition` overrides it."""
    qos: _Name | None = None
    """`--qos` overrides it."""


class LiveJob(Kind[LiveJobSpec]):
    """The user and directories of `live job`. It has no checks of its own."""

    key = "live_job"
    schema = LiveJobSpec

    def collect(self, spec: LiveJobSpec, node: Node) -> Rounds:
        return iter(())

    def judge(self, spec: LiveJobSpec, node: Node) -> Iterable[Finding]:
        return ()
