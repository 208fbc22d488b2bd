"""Writes the made parts of docs/. Run it with .venv/bin/python after changing a model's docstrings or a description."""

from pathlib import Path

from nodeproof.reference.pages import made

for path, text in made(Path(__file__).parent.parent / "docs").items():
    path.write_text(text, "utf-8")
