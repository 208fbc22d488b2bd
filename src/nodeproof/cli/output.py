"""Where a command's report goes, and in what form. Progress goes to standard error."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn, TextIO

import typer

from nodeproof.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from nodeproof.results import Run

FORMATS = ("text", "json")


def say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)


def takes_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


@dataclass
class Output:
    format: Annotated[str, typer.Option(metavar="|".join(FORMATS), help="The report's form.")] = "text"
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write it here.")] = None
    all: Annotated[bool, typer.Option("--all", help="In text, show passing checks too.")] = False

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise InputError(f"--format cannot be '{self.format}'{did_you_mean(self.format, FORMATS)}")
        # Said now, not after an apply.
        if (path := self.output) and (path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK)):
            raise InputError(f"-o cannot write {path}")

    @property
    def is_text_on_stdout(self) -> bool:
        return self.format == "text" and not self.output

    def write(self, text: str) -> None:
        if not self.output:
            sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
            sys.stdout.flush()
            return
        try:
            self.output.write_text(text, encoding="utf-8")
        except OSError as error:
            raise InputError(f"-o cannot write {self.output}: {error.strerror}") from None

    def show(self, run: "Run", with_diffs: bool = True) -> None:
        from nodeproof.reports import as_json, as_text
        from nodeproof.results import PLAN_FOOTER

        text = as_text.TextReport(not self.output and takes_colour(sys.stdout), self.all)
        if self.format == "json":
            self.write(as_json.render(run))
        else:
            saved_plan = self.output and "plan" in run.details
            self.write(
                text.render(run, with_diffs)
                + (f"\n{PLAN_FOOTER}{json.dumps(run.details['plan'])}\n" if saved_plan else "")
            )

    def finish(self, run: "Run", with_diffs: bool = True) -> NoReturn:
        self.show(run, with_diffs)
        raise typer.Exit(run.exit_status)
