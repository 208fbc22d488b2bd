"""Kinds that a site adds: Python files in its kinds/, and installed packages' `nodeproof.kinds` entry points."""

import sys
import traceback
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from nodeproof.errors import InputError, Where
from nodeproof.resources import kinds_in, register
from nodeproof.site.yaml.source import display, read_text


def _register_all(source: object) -> None:
    kinds = kinds_in(source) if isinstance(source, ModuleType) else [source]
    if not kinds:
        raise ValueError("it defines no subclass of Kind with a key")
    for kind in kinds:
        register(kind)  # type: ignore[arg-type]


def _load_file(path: Path) -> None:
    name = display(path)
    module = sys.modules[f"nodeproof_kind_{path.stem}"] = ModuleType(f"nodeproof_kind_{path.stem}")
    module.__file__ = str(path)
    text = read_text(path)
    try:
        exec(compile(text, name, "exec"), vars(module))
        _register_all(module)
    except SyntaxError as error:
        raise InputError(f"not valid Python: {error.msg}", Where(name, error.lineno or 0)) from None
    except Exception as error:
        lines = [frame.lineno or 0 for frame in traceback.extract_tb(error.__traceback__) if frame.filename == name]
        raise InputError(f"this kind does not load: {error}", Where(name, lines[-1] if lines else 0)) from None


def load_own_kinds(directory: Path) -> None:
    for entry in entry_points(group="nodeproof.kinds"):
        try:
            _register_all(entry.load())
        except Exception as error:
            raise InputError(f"the installed kind {entry.value} does not load: {error}") from None
    for path in sorted((directory / "kinds").glob("[!._]*.py")):
        _load_file(path)
