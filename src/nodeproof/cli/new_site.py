"""What `init` adds to the example site."""

import re
import secrets
from pathlib import Path

from nodeproof.commands.example_site import PARTS, copy_example, making

_SETTINGS = """\
# The name owns what this site adds to nodes, and its drains. Keep it, and give no other site the same one.
name: {name}
# While the next line is here, apply changes nothing. Delete it once the roles say what your nodes should be.
read_only: true
"""


def _unique_name(directory: Path) -> str:
    words = re.findall(r"[a-z0-9]+", directory.resolve().name.lower())
    return f"{'-'.join(words)[:20].strip('-') or 'site'}-{secrets.token_hex(4)}"


def editors_line(schema: str) -> str:
    """For the top of a file in roles/ or playbooks/."""
    return f"# yaml-language-server: $schema=../schemas/{schema}.json\n"


def start_site(directory: Path) -> None:
    """The example, set up for editors, and made to change nothing until its admin says so."""
    from nodeproof.reference import json_schema

    with making(directory, (*PARTS, "schemas", "nodeproof.yml", "nodeproof.yaml")):
        copy_example(directory)
        (directory / "schemas").mkdir()
        for schema in ("role", "playbook"):
            (directory / f"schemas/{schema}.json").write_text(json_schema.as_text(schema))
            for path in (directory / f"{schema}s").glob("*.yml"):
                path.write_text(editors_line(schema) + path.read_text())
        (directory / "nodeproof.yml").write_text(_SETTINGS.format(name=_unique_name(directory)))
        if not (ignored := directory / ".gitignore").exists():
            ignored.write_text("# The history holds the text of root's files.\n.nodeproof/\n__pycache__/\n")
