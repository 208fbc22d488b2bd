"""Every key of a role, by its dotted path: for docs/roles.md and for `explain`."""

from collections.abc import Iterator

from nodeproof.formats.intervals import Intervals
from nodeproof.reference import site_files
from nodeproof.reference.shapes import Key, Shape
from nodeproof.resources import BUILT_IN
from nodeproof.resources.kind import Kinds

_HEADING = """\
# Role reference

<!-- Made from the models by scripts/role_reference.py. Edit their docstrings, then run it. -->

Every key of a role. [The site](site.md) says how roles merge and take variables, and each kind's own page says what it
judges and fixes. `nodeproof schema role` gives the same as a [JSON Schema](commands.md#editors).

- Any value may be a template, or `null` to remove what an earlier role set.
- One item can stand for a list of one. `[]` in a key marks the items of a list.
- `NAME` and `PATH` are yours to choose.
- A version range is one version, or bounds joined by commas, at the precision written: `12.4`, `">=12.4,<13"`.
- Ports are one port, a range like `2048-65000`, or a list of those. Networks are one or a list, like `10.10.0.0/16`.
"""
_BY_PATH = ("files", "mounts")
_OWN_VALUE = "What it must be."
_WORDS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "to", "exclusiveMaximum": "below"}


def keys_below(path: str, shape: Shape) -> Iterator[tuple[str, Key]]:
    if shape.item:
        step = "[]" if shape.form == "list" else ".PATH" if path in _BY_PATH else ".NAME"
        yield from keys_below(path + step, shape.item)
    for name, key in shape.keys.items():
        yield f"{path}.{name}", key
        yield from keys_below(f"{path}.{name}", key.shape)


def all_keys(kinds: Kinds = BUILT_IN) -> dict[str, Key]:
    top = site_files.role(kinds).keys
    return {path: each for name, key in top.items() for path, each in [(name, key), *keys_below(name, key.shape)]}


def takes(shape: Shape) -> str:
    if shape.form == "choice":
        return ", ".join(f"`{word}`" for word in shape.choices)
    if shape.form == "record" and shape.short_form and "add" in shape.keys:
        return "list: text, or a map"
    if shape.form == "list" and shape.item:
        return "list" if shape.item.keys else f"list: {takes(shape.item)}"
    if shape.form == "map" and shape.item:
        return "map" if shape.item.keys or shape.item.form == "anything" else f"map: {takes(shape.item)}"
    bounds = "".join(f" {_WORDS[name]} {bound:g}" for name, bound in shape.bounds.items())
    return (shape.label or {"flag": "true or false", "record": "map"}.get(shape.form, shape.form)) + bounds


def default_of(key: Key) -> str:
    if key.required:
        return "required"
    if isinstance(key.default, bool):
        return f"`{str(key.default).lower()}`"
    return f"`{key.default}`" if isinstance(key.default, str | int | float | Intervals) else ""


def _table(keys: list[tuple[str, Key]]) -> str:
    cells = [(f"`{path}`", takes(key.shape), default_of(key), key.meaning) for path, key in keys]
    rows = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in cells]
    return "| Key | Takes | Default | Meaning |\n|---|---|---|---|\n" + "".join(f"| {row} |\n" for row in rows)


def _section(name: str, key: Key) -> str:
    below = list(keys_below(name, key.shape))
    item = key.shape.item
    if item and not below:
        below = [(f"{name}.NAME", Key(item, _OWN_VALUE))]
    page = "nightly.md#looking-back" if name == "snapshot" else f"kinds/{name}.md"
    short = " An entry may also have the short form shown there." if item and item.short_form else ""
    return f"## {name}\n\n{key.meaning}. See [its page]({page}).{short}\n\n{_table(below)}"


def reference() -> str:
    """The text of docs/roles.md."""
    top = site_files.role(BUILT_IN).keys
    general = [(path, key) for path, key in all_keys().items() if path.partition(".")[0].rstrip("[]") not in BUILT_IN]
    kinds = (_section(name, key) for name, key in top.items() if name in BUILT_IN)
    return "\n".join([_HEADING, f"## In any role\n\n{_table(general)}", *kinds])
