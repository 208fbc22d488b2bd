"""The entry that GRUB boots by default, from its menu, its Boot Loader Specification entries, or grubby.

Text that cannot be read raises ValueError.
"""

import posixpath
import re
import shlex
from typing import Dict, List, Tuple

Entry = Tuple[str, Tuple[str, ...]]
"""A kernel's release, as `uname -r` gives it, and its arguments."""
# On RHEL, this part sets another default, but only after boots have failed.
_FALLBACK = re.compile(r"### BEGIN \S+fallback_counting ###.*?### END ", re.DOTALL)


def arguments(line: str) -> Tuple[str, ...]:
    """Split a kernel command line. What follows `--` is for init."""
    words = [word.replace('"', "") for word in re.findall(r'(?:"[^"]*"|\S)+', line)]
    return tuple(words[: words.index("--")] if "--" in words else words)


def release_order(release: str) -> List[Tuple[int, str]]:
    """A key that sorts kernel releases, oldest first."""
    return [(int(part), "") if part.isdigit() else (-1, part) for part in re.findall(r"[0-9]+|[A-Za-z]+", release)]


def _release(image: str) -> str:
    named = re.fullmatch(r"vmlinu[xz]-([0-9].*)", posixpath.basename(image))
    if not named:
        raise ValueError("the name of {} does not say which kernel it is".format(image))
    return named.group(1)


class _Item:
    def __init__(self, names: List[str]) -> None:
        self.names = names
        self.items: List[_Item] = []
        self.linux = ""


def _names(heading: str) -> List[str]:
    """The title and the id in a `menuentry` or `submenu` line."""
    try:
        words = shlex.split(heading)
    except ValueError:
        raise ValueError("grub.cfg has an unclosed quote in '{}'".format(heading[:60])) from None
    ids = [words[index + 1] for index, word in enumerate(words[:-1]) if word in ("--id", "$menuentry_id_option")]
    return words[1:2] + ids


def _specified_items(entries: Dict[str, str]) -> List[_Item]:
    """Newest first, as `blscfg` lists them."""
    items = []
    for name in sorted(entries, key=release_order, reverse=True):
        fields = dict(re.findall(r"^(\w+)[ \t]+(.*\S)", entries[name], re.MULTILINE))
        item = _Item([name, fields.get("title", name)])
        if "linux" in fields:
            item.linux = "{} {}".format(fields["linux"], fields.get("options", ""))
        items.append(item)
    return items


def _menu(config: str, entries: Dict[str, str]) -> _Item:
    nest = [_Item([])]
    for line in map(str.strip, config.split("\n")):
        command = re.match(r"linux(?:efi|16)?\s+(.*)", line)
        if re.match(r"(menuentry|submenu)\s.*\{$", line):
            item = _Item(_names(line))
            nest[-1].items.append(item)
            nest.append(item)
        elif line.endswith("{") and not line.startswith("#"):
            nest.append(_Item([]))
        elif line == "}" and len(nest) > 1:
            nest.pop()
        elif line == "blscfg":
            nest[-1].items += _specified_items(entries)
        elif command:
            nest[-1].linux = command.group(1)
    return nest[0]


def saved_variables(environment: str) -> Dict[str, str]:
    """Parse grubenv."""
    return dict(re.findall(r"^(\w+)=(.*)", environment, re.MULTILINE))


def grub_default(config: str, environment: str, entries: Dict[str, str]) -> Entry:
    """From grub.cfg as grub-mkconfig writes it, grubenv, and the texts in loader/entries by name, without `.conf`."""
    saved = saved_variables(environment)
    defaults = re.findall(r'^\s*set default="?([^"\n]*)', _FALLBACK.sub("", config), re.MULTILINE) or ["0"]
    choice = saved.get("next_entry") or defaults[-1].replace("${saved_entry}", saved.get("saved_entry", "")) or "0"
    item = _menu(config, entries)
    for step in choice.split(">"):
        if not item.items:
            break
        chosen = (child for index, child in enumerate(item.items) if step == str(index) or step in child.names)
        item = next(chosen, item.items[0])  # as GRUB falls back
    words = arguments(item.linux)
    if not words:
        raise ValueError("GRUB's default entry '{}' boots no Linux kernel".format(choice))
    return _release(words[0]), words[1:]


def grubby_default(text: str) -> Entry:
    """From `grubby --info=DEFAULT`."""
    fields = dict(re.findall(r'^(\w+)="?(.*?)"?$', text, re.MULTILINE))
    if "kernel" not in fields or "args" not in fields:
        raise ValueError("grubby names no default kernel")
    root = "root={} ".format(fields["root"]) if fields.get("root") else ""
    return _release(fields["kernel"]), arguments(root + fields["args"])
