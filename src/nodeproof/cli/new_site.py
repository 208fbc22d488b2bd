"""What `init` adds to the example site."""

from pathlib import Path

from nodeproof.example_site import PARTS, copy_example, making

_CHECK_ONLY = """\
# While the next line is here, apply changes nothing. Delete it once the roles say what your nodes should be.
check_only: ["*"] # a later role's own check_only replaces it

"""


def editors_line(schema: str) -> str:
    """For the top of a file in roles/ or playbooks/."""
    return f"# yaml-language-server: $schema=../schemas/{schema}.json\n"


def start_site(directory: Path) -> None:
    """The example, set up for editors, and made to change nothing until its admin says so."""
    from nodeproof.reference import json_schema

    with making(directory, (*PARTS, "schemas")):
        copy_example(directory)
        (directory / "schemas").mkdir()
        for schema in ("role", "playbook"):
            (directory / f"schemas/{schema}.json").write_text(json_schema.as_text(schema))
            for path in (directory / f"{schema}s").glob("*.yml"):
                guard = _CHECK_ONLY if path == directory / "roles/base.yml" else ""
                path.write_text(editors_line(schema) + guard + path.read_text())
        if not (ignored := directory / ".gitignore").exists():
            ignored.write_text("# The history holds the text of root's files.\n.nodeproof/\n__pycache__/\n")
