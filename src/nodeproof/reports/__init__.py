"""One run, in each of the forms that people and programs read."""

from importlib import import_module
from typing import TYPE_CHECKING

from nodeproof.errors import InputError, did_you_mean
from nodeproof.formats.report_formats import FORMATS as FORMATS

if TYPE_CHECKING:
    from nodeproof.history.comparison import Comparison
    from nodeproof.results import Run

WITH_COMPARISON = ("html", "prometheus", "csv", "markdown", "nagios")


def render(format: str, run: "Run", comparison: "Comparison | None" = None) -> str:
    """Without a comparison, a report does not say what is new or fixed."""
    if format not in FORMATS:
        raise InputError(f"a report cannot be '{format}'{did_you_mean(format, FORMATS)}")
    # Imported late, so that `--help` is quick.
    return str(import_module(f"{__name__}.as_{format}").render(run, comparison))
