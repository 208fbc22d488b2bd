"""Showing an inventory."""

import json
from pathlib import Path
from typing import Annotated

import typer

from nodeproof.cli.options import Inventories, Limit, SiteDirectory


def inventory(
    as_list: Annotated[bool, typer.Option("--list", help="As JSON, in the shape of ansible-inventory's.")] = False,
    site: SiteDirectory = Path("."),
    inventory: Inventories = None,
    limit: Limit = None,
) -> None:
    """Show the inventory's groups and hosts."""
    from nodeproof.formats.hostlist import fold
    from nodeproof.site import patterns
    from nodeproof.site.inventory_files import load_inventory
    from nodeproof.site.loader import inventory_sources

    loaded = load_inventory(inventory_sources(site, inventory or ()), [site] if (site / "playbooks").is_dir() else [])
    chosen = set(loaded.hosts if limit is None else patterns.select(loaded, limit))
    if not as_list:
        for group, members in loaded.members.items():
            if hosts := chosen.intersection(members):
                print(f"{group}: {fold(hosts)}")
        return
    listing = loaded.listing()
    variables = listing.pop("_meta")["hostvars"]
    for entry in listing.values():
        if hosts_left := [host for host in entry.pop("hosts", ()) if host in chosen]:
            entry["hosts"] = hosts_left
    meta = {"_meta": {"hostvars": {host: own for host, own in variables.items() if host in chosen}}}
    print(json.dumps(meta | {group: entry for group, entry in listing.items() if entry}, indent=1))
