"""Showing an inventory, or one of its hosts."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nodeproof.cli import completion
from nodeproof.cli.options import SiteOptions, with_option_groups
from nodeproof.cli.output import Listing
from nodeproof.cli.status import say
from nodeproof.errors import InputError

if TYPE_CHECKING:
    from nodeproof.site.inventory.hosts import Inventory


@dataclass
class InventoryOptions(SiteOptions):
    playbook: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For --host.  [default: playbooks/site.yml]")
    ] = None
    user: Annotated[str | None, typer.Option("-u", "--user", metavar="USER", help="For -i slurm:HOST.")] = None
    ssh_config: Annotated[str | None, typer.Option("-F", "--ssh-config", metavar="FILE", help="Likewise.")] = None

    @property
    def has_site(self) -> bool:
        return self.playbook is not None or (self.site / "playbooks").is_dir()

    def load_alone(self) -> "Inventory":
        from nodeproof.site.endpoints import Login
        from nodeproof.site.inventory.files import load_inventory
        from nodeproof.site.loader import inventory_sources

        beside = [self.site, self.site / "playbooks"] if self.has_site else []
        login = Login(user=self.user, ssh_config=self.ssh_config)
        return load_inventory(inventory_sources(self.site, self.inventory or ()), beside, login)


@with_option_groups
def inventory(
    options: InventoryOptions,
    output: Listing,
    as_list: Annotated[bool, typer.Option("--list", help="As JSON, in the shape of ansible-inventory's.")] = False,
    host: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="One host's role and variables, and where each was set.",
            autocompletion=completion.hosts,
        ),
    ] = None,
) -> None:
    """Show the inventory's groups and hosts, or what one host gets."""
    from nodeproof.formats.hostlist import fold
    from nodeproof.site.inventory import patterns

    if host is not None:
        if as_list or options.limit is not None:
            raise InputError("--host goes with neither --list nor -l")
        _show_host(options, output, host)
        return
    loaded = options.load_alone()
    chosen = list(loaded.hosts) if options.limit is None else patterns.select(loaded, options.limit)
    if not chosen:
        say("The inventory has no hosts." if not loaded.hosts else f"-l '{options.limit}' leaves no host.")
    if as_list or output.format == "json":
        output.write(json.dumps(loaded.listing(chosen), indent=1) + "\n")
        return
    wanted = set(chosen)
    members = {group: wanted.intersection(hosts) for group, hosts in loaded.members.items()}
    output.write("".join(f"{group}: {fold(hosts)}\n" for group, hosts in members.items() if hosts))


def _show_host(options: InventoryOptions, output: Listing, host: str) -> None:
    from nodeproof.reports import host_text
    from nodeproof.site import host_view
    from nodeproof.site.loader import parse_extra_variables

    def write(view: dict[str, Any]) -> None:
        as_json = output.format == "json"
        output.write(json.dumps({"schema": 1} | view, indent=1) + "\n" if as_json else host_text.render(view))

    extra = parse_extra_variables(options.extra_vars or ())
    if not options.has_site:
        write(host_view.view_without_site(options.load_alone(), host, extra))
        return
    try:
        site = options.load(fetch_secrets=False, user=options.user, ssh_config=options.ssh_config)
    except InputError:
        # The variables may be what explains the error.
        write(host_view.view_without_site(options.load_alone(), host, extra))
        raise
    write(host_view.view_in_site(site, options.playbook, host, extra))
