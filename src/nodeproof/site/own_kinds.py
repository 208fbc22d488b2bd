"""Kinds that a site adds: Python files in its kinds/, and installed packages' `nodeproof.kinds` entry points."""

import sys
import traceback
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from nodeproof.errors import InputError, Where
from nodeproof.resources import BUILT_IN, kinds_in, with_kind
from nodeproof.resources.kind import Kinds
from nodeproof.site.yaml.source import display, read_text


def _with_those_of(source: object, kinds: Kinds) -> Kinds:
    classes = kinds_in(source) if isinstance(source, ModuleType) else [source]
    if not classes:
        raise ValueError("it defines no subclass of Kind with a key")
    for kind in classes:
        kinds = with_kind(kinds, kind)  # type: ignore[arg-type]
    return kinds


def _with_file(path: Path, kinds: Kinds) -> Kinds:
    name = display(path)
    module = sys.modules[f"nodeproof_kind_{path.stem}"] = ModuleType(f"nodeproof_kind_{path.stem}")
    module.__file__ = str(path)
    text = read_text(path)
    try:
        exec(compile(text, name, "exec"), vars(module))
        return _with_those_of(module, kinds)
    except SyntaxError as error:
        raise InputError(f"not valid Python: {error.msg}", Where(name, error.lineno or 0)) from None
    except Exception as error:
        lines = [frame.lineno or 0 for frame in traceback.extract_tb(error.__traceback__) if frame.filename == name]
        raise InputError(f"this kind does not load: {error}", Where(name, lines[-1] if lines else 0)) from None


def load_kinds(directory: Path) -> Kinds:
    """The built-in kinds, the installed ones and the site's own."""
    kinds = BUILT_IN
    for entry in entry_points(group="nodeproof.kinds"):
        try:
            kinds = _with_those_of(entry.load(), kinds)
        except Exception as error:
            raise InputError(f"the installed kind {entry.value} does not load: {error}") from None
    for path in sorted((directory / "kinds").glob("[!._]*.py")):
        kinds = _with_file(path, kinds)
    return kinds
