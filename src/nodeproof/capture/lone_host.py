"""One host with no role, reached as its site would reach it. The site's roles are not read: one may be the output."""

import contextlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nodeproof.errors import InputError, did_you_mean
from nodeproof.site.endpoints import Login
from nodeproof.site.inventory import patterns
from nodeproof.site.inventory.files import load_inventory
from nodeproof.site.inventory.hosts import Inventory
from nodeproof.site.loader import Site, existing_playbook, find_playbook, inventory_sources, load_site
from nodeproof.site.playbook import load_playbook
from nodeproof.site.templates.scalars import to_json
from nodeproof.site.yaml.source import as_input_errors


def _play(host: str, inventory: Inventory, playbook: Path | None) -> dict[str, Any]:
    """With the `become` and `vars` of the host's own plays."""
    merged: dict[str, Any] = {"hosts": host, "roles": [], "vars": {}}
    plays = load_playbook(playbook) if playbook else []
    for play in plays:
        with contextlib.suppress(InputError):  # a new site's playbook names groups that the inventory has yet to get
            if host in patterns.select(inventory, play.hosts):
                merged["vars"] |= to_json(play.variables)
                merged |= {} if play.become is None else {"become": play.become}
    return merged


def _stand_in(directory: Path, real: Path | None) -> Path:
    """With the real one's variables and no more: it may be anybody's directory, and its kinds/ would be run."""
    directory.mkdir()
    for part in ("group_vars", "host_vars"):
        if real and (real / part).is_dir():
            (directory / part).symlink_to((real / part).absolute())
    return directory


def _require_a_host(host: str, inventory: Inventory, must_be_listed: bool) -> None:
    if host in inventory.members:
        example = "".join(f", such as {name}" for name in list(inventory.members[host])[:1])
        raise InputError(f"'{host}' is a group; name one of its hosts{example}")
    if must_be_listed:
        raise InputError(f"the inventory has no host '{host}'{did_you_mean(host, inventory.hosts)}")
    if not re.fullmatch(r"\w[\w.-]*", host, re.ASCII):
        raise InputError(f"'{host}' is not one host's name; give a user with -u, and a port in ssh's configuration")


@as_input_errors()
def site_of(
    host: str, directory: Path, playbook: Path | None, inventories: Sequence[Path], extra: Sequence[str], login: Login
) -> Site:
    """A host that the site's own inventory lacks is looked up as ssh would. With `inventories`, it must be listed."""
    if not directory.is_dir():
        raise InputError(f"the site {directory} is not a directory")
    has_inventory = bool(inventories) or (directory / "inventory").exists()
    sources = inventory_sources(directory, inventories) if has_inventory else []
    playbook = (find_playbook if playbook else existing_playbook)(directory, playbook)
    with TemporaryDirectory(prefix="nodeproof-") as name:
        scratch = Path(name)
        inventory = load_inventory(sources, [], login) if sources else Inventory()
        if host not in inventory.hosts:
            _require_a_host(host, inventory, must_be_listed=bool(inventories))
            (scratch / "hosts.ini").write_text(f"{host}{' ansible_connection=local' * (host == 'localhost')}\n")
            inventory = load_inventory(sources := [*sources, scratch / "hosts.ini"], [], login)
        beside = _stand_in(scratch / "playbooks", playbook.parent if playbook else None)
        (beside / "capture.yml").write_text(json.dumps([_play(host, inventory, playbook)]))
        return load_site(_stand_in(scratch / "site", directory), beside / "capture.yml", sources, None, extra, login)
