"""Writes docs/roles.md from the models' docstrings. Run it with .venv/bin/python after changing one."""

from pathlib import Path

from nodeproof.reference.role_keys import reference

(Path(__file__).parent.parent / "docs/roles.md").write_text(reference(), "utf-8")
