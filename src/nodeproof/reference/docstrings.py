"""The docstrings under a model's fields. pydantic can read them too, but at import, which slows every command."""

import ast
import inspect
import itertools
from functools import cache
from pathlib import Path


@cache
def _by_class(file: str, text: str) -> dict[str, dict[str, str]]:
    classes = (node for node in ast.walk(ast.parse(text, file)) if isinstance(node, ast.ClassDef))
    return {
        class_def.name: {
            ast.unparse(declared.target): following.value.value
            for declared, following in itertools.pairwise(class_def.body)
            if isinstance(declared, ast.AnnAssign)
            and isinstance(following, ast.Expr)
            and isinstance(following.value, ast.Constant)
            and isinstance(following.value.value, str)
        }
        for class_def in classes
    }


def of_fields(model: type) -> dict[str, str]:
    found: dict[str, str] = {}
    for base in reversed(model.__mro__):
        if base.__module__.partition(".")[0] not in ("builtins", "pydantic"):
            try:
                file = inspect.getfile(base)
                found |= _by_class(file, Path(file).read_text("utf-8-sig")).get(base.__name__, {})
            except (OSError, TypeError, ValueError, SyntaxError):
                continue  # a kind that was installed without its source
    return found
