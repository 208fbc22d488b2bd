"""The parts of the manual that are made from the code. scripts/reference.py writes them."""

import re
import textwrap
from pathlib import Path

from nodeproof.reference import checks, role_keys
from nodeproof.reference.models import JsonSchema
from nodeproof.resources import BUILT_IN
from nodeproof.resources.descriptions import Check

_START = "<!-- Made by scripts/reference.py, from the kinds and their descriptions. -->\n"
_END = "<!-- End of what is made. -->\n"
_ELSEWHERE = {"snapshot": "../nightly.md#looking-back"}


def directory() -> Path:
    """docs/: inside the package when that was installed from a wheel, else at the top of the checkout."""
    package = Path(__file__).parent.parent
    return package / "manual" if (package / "manual").is_dir() else package.parent.parent / "docs"


def _key_table(keys: list[tuple[str, JsonSchema]]) -> str:
    table = "| Key | Takes | Default | Meaning |\n|---|---|---|---|\n"
    for path, key in keys:
        cells = (f"`{path}`", role_keys.takes(key), role_keys.default_of(key), key.get("description", ""))
        table += "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"
    return table


def _keys_of_kind(name: str, key: JsonSchema) -> str:
    item = role_keys.item_of(key)
    below = list(role_keys.keys_below(name, key)) or [(f"{name}.NAME", item | {"description": "What it must be."})]
    page = f"kinds/{_ELSEWHERE.get(name, f'{name}.md')}".removeprefix("kinds/../")
    short = " An entry may also have the short form shown there." if item.get("shortForm") else ""
    return f"## {name}\n\n{key['description']} See [its page]({page}).{short}\n\n{_key_table(below)}"


def _check(check: Check) -> str:
    text = f"**`{check.id}`**{' (a hardware fault)' if check.hardware else ''}\n\n"
    for heading, paragraphs in (checks.paragraphs(check) | {"Apply": check.apply}).items():
        if paragraphs:
            line = f"- *{heading}:* {' '.join(paragraphs)}"
            text += textwrap.fill(line, 120, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
            text += "\n"
    return text


def _made_parts() -> dict[str, str]:
    keys = role_keys.all_keys()
    kinds = {name: key for name, key in keys.items() if name in BUILT_IN}
    general = [(path, key) for path, key in keys.items() if re.split(r"[.\[]", path)[0] not in BUILT_IN]
    index = (f"- [`{name}`]({_ELSEWHERE.get(name, f'{name}.md')}): {kinds[name]['description']}\n" for name in kinds)
    parts = {
        "roles.md": "\n".join([f"## In any role\n\n{_key_table(general)}", *map(_keys_of_kind, kinds, kinds.values())]),
        "kinds/README.md": "".join(index),
        "kinds/other.md": "\n".join(map(_check, checks.WITHOUT_A_KIND)),
    }
    for name in kinds:
        if described := BUILT_IN[name].check_descriptions:
            parts[f"kinds/{name}.md"] = "\n".join(map(_check, described))
    return parts


def made(docs: Path) -> dict[Path, str]:
    """Each page as it should be. What people have written around the made part is kept; a new kind gets a page."""
    pages = {}
    for name, part in _made_parts().items():
        path = docs / name
        text = path.read_text("utf-8") if path.exists() else f"# {path.stem}\n\n## Checks\n\n"
        before, _, rest = text.partition(_START)
        pages[path] = f"{before}{_START}\n{part}\n{_END}{rest.partition(_END)[2]}"
    return pages
