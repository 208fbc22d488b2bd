"""genders files, as pdsh and nodeattr read them: `cn[01-04] compute,rack=3`."""

import re

from nodeproof.errors import InputError, Where
from nodeproof.formats.passwords import is_secret_name
from nodeproof.site.inventory.hosts import GROUP_NAME, Inventory
from nodeproof.site.inventory.variable_files import refuse_typographic_quotes
from nodeproof.site.templates import scalars
from nodeproof.site.yaml.source import Text


def read_genders(inventory: Inventory, text: str, file: str) -> None:
    lines: list[tuple[list[str], list[str], Where]] = []
    for number, line in enumerate(text.split("\n"), 1):
        where = Where(file, number)
        if not (fields := line.partition("#")[0].split()):
            continue
        if len(fields) > 2:
            raise InputError("expected hosts, then attributes with commas and no spaces between them", where)
        attributes = fields[1].split(",") if fields[1:] else []
        hosts = inventory.expand(fields[0], where, len(attributes))
        for host in hosts or fields[:1]:
            inventory.add_host(inventory.groups["ungrouped"], host, {}, where)
        lines.append((hosts, attributes, where))
    # Groups come second, since one cannot have the name of any host.
    values: dict[tuple[str, str], Text] = {}
    for hosts, attributes, where in lines:
        for attribute in attributes:
            _give(inventory, hosts, attribute, values, where)


def _give(
    inventory: Inventory, hosts: list[str], attribute: str, values: dict[tuple[str, str], Text], where: Where
) -> None:
    name, equals, written = attribute.partition("=")
    if not re.match(r"\w", name) or (equals and not written):
        raise InputError(f"'{attribute}' is not an attribute like compute or rack=3", where)
    group, key = inventory.derived_group(name, "genders", where), Text(name, where)
    refuse_typographic_quotes(Text(written, where, plain=True))
    for host in hosts:
        value = _value(written, host, where)
        if (first := values.setdefault((host, name), value)) != value:
            raise InputError(f"'{name}' is given twice for {host} (first on line {first.where.line})", where)
        inventory.add_host(group, host, {key: value} if equals else {}, where)
        if equals and not is_secret_name(name) and GROUP_NAME.fullmatch(pair := f"{name}={value}"):
            inventory.add_host(inventory.group(pair, where), host, {}, where)


def _value(written: str, host: str, where: Where) -> Text:
    text = "%".join(part.replace("%n", host) for part in written.split("%%"))
    is_like_template = "{{" in text or "{%" in text  # genders has none
    return Text(text, where, plain=bool(text), tag="!unsafe" if is_like_template else scalars.FROM_INI)
