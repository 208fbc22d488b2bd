"""The output of `nft --json list ruleset`, with each rule's wording taken from `nft --handle list ruleset`."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from nodeproof.formats import FormatError
from nodeproof.formats.firewall.chains import Chain
from nodeproof.formats.firewall.nft_matches import Sets
from nodeproof.formats.firewall.nft_rule import NftRule


@dataclass
class _Table:
    sets: Sets
    chains: dict[str, Chain] = field(default_factory=dict)
    dormant: bool = False


def _wording(listing: str) -> tuple[dict[tuple[str, int], str], dict[tuple[str, str], tuple[str, ...]]]:
    """Each rule's text by table and handle, and each ingress chain's devices, which older JSON leaves out."""
    rules, devices = {}, {}
    table = chain = ""
    for line in listing.splitlines():
        if header := re.match(r"table (\S+ \S+) \{", line):
            table = header[1]
        elif header := re.match(r"\tchain (\S+) \{", line):
            chain = header[1]
        elif hooked := re.match(r"\t\ttype \w+ hook \w+ devices? (?:= )?(.*) priority", line):
            devices[table, chain] = tuple(re.findall(r'[^\s",{}]+', hooked[1]))
        elif rule := re.match(r"\t\t(.*) # handle (\d+)$", line):
            rules[table, int(rule[2])] = rule[1]
    return rules, devices


def tables(listing: str) -> dict[str, bool]:
    """Whether each table is awake. nft 1.0.6 prints freed memory for a table's flags in JSON, so the text must say."""
    found = re.findall(r"^table (\S+ \S+) \{.*\n((?:\t(?:comment|flags) .*\n)*)", listing, re.MULTILINE)
    return {name: not re.search(r"^\tflags .*dormant", head, re.MULTILINE) for name, head in found}


def joined(documents: Iterable[str]) -> str:
    """The JSON of several tables as that of one ruleset."""
    try:
        return json.dumps({"nftables": [item for text in documents for item in json.loads(text)["nftables"]]})
    except (ValueError, KeyError, TypeError) as error:
        raise FormatError(f"nft's JSON ({type(error).__name__}: {error})") from None


def parse(json_text: str, listing: str = "") -> list[Chain]:
    try:
        items = [next(iter(item.items())) for item in json.loads(json_text)["nftables"]]
        return _chains(items, listing)
    except (ValueError, KeyError, TypeError, AttributeError, StopIteration) as error:
        raise FormatError(f"nft's JSON ({type(error).__name__}: {error})") from None


def _chains(items: list[tuple[str, Any]], listing: str) -> list[Chain]:
    wording, devices = _wording(listing)
    awake = tables(listing)
    found: dict[str, _Table] = {}
    for kind, item in items:
        if kind not in ("table", "set", "map", "chain", "rule"):
            continue
        name = f"{item['family']} {item['name' if kind == 'table' else 'table']}"
        table = found.setdefault(name, _Table(Sets(name)))
        if kind == "table":
            table.dormant = not awake.get(name, "dormant" not in (item.get("flags") or ()))
        elif kind in ("set", "map"):
            table.sets.elements[item["name"]] = item.get("elem", [])
        elif kind == "chain":
            table.chains[item["name"]] = Chain(
                item["family"],
                item["table"],
                item["name"],
                hook=item.get("hook"),
                priority=int(item.get("prio", 0)),
                accepts_by_default=item.get("policy") != "drop",
                kind=item.get("type", "filter"),
                devices=devices.get((name, item["name"]), ()),
                siblings=table.chains,
            )
        else:
            text = wording.get((name, item.get("handle")), f"handle {item.get('handle')}")
            table.chains[item["chain"]].rules.append(NftRule(text, item["expr"], table.sets))
    return [chain for table in found.values() if not table.dormant for chain in table.chains.values()]
