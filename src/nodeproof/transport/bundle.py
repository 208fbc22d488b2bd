"""Agent modules packed as one program text, to be sent over stdin."""

import __future__

import ast
import importlib.util
import marshal
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType

BYTECODE = importlib.util.MAGIC_NUMBER.hex()
"""A node whose Python has the same is sent the modules compiled, which spares it a quarter of its start."""
_AGENT = Path(__file__).parent.parent / "agent"
_PARSING = threading.Lock()  # on some releases of Python 3.11, ast.parse is not safe in threads
_LOADER = """\
import marshal, sys, types
package = sys.modules.setdefault("nodeproof_agent", types.ModuleType("nodeproof_agent"))
package.__path__ = []
for name, source in {sources}:
    module = sys.modules["nodeproof_agent." + name] = types.ModuleType("nodeproof_agent." + name)
    module.__package__ = "nodeproof_agent"
    title = "<nodeproof agent: %s>" % name
    code = marshal.loads(source) if isinstance(source, bytes) else compile(source, title, "exec")
    exec(code, module.__dict__)
    setattr(package, name, module)
"""


@cache
def _source(module: str) -> str:
    return (_AGENT / f"{module}.py").read_text(encoding="utf-8")


@cache
def closure(module: str) -> tuple[str, ...]:
    """A module and the agent modules it imports, each after those it needs."""
    ordered: list[str] = []
    with _PARSING:
        tree = ast.parse(_source(module))
    for statement in tree.body:
        if isinstance(statement, ast.ImportFrom) and statement.level:
            for needed in [statement.module] if statement.module else [alias.name for alias in statement.names]:
                ordered.extend(closure(needed))
    return tuple(dict.fromkeys([*ordered, module]))


def _names_used(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_used(inner)


@cache
def _compiled(module: str) -> bytes:
    """Without the import of `typing`, which is slow, where only annotations need it."""

    def code_of(statements: list[ast.stmt]) -> CodeType:
        title, lazy = f"<nodeproof agent: {module}>", __future__.annotations.compiler_flag
        code: CodeType = compile(ast.Module(statements, []), title, "exec", lazy, dont_inherit=True, optimize=0)
        return code

    with _PARSING:
        whole, kept, dropped = ast.parse(_source(module)).body, [], set()
        for statement in whole:
            match statement:
                case ast.ImportFrom(module="typing", names=names):
                    dropped |= {alias.name for alias in names}
                case ast.Assign([ast.Name(name)], ast.Subscript(ast.Name(generic))) if generic in dropped:
                    kept += ast.parse(f"{name} = None").body  # other modules import it
                case _:
                    kept.append(statement)
        lean = code_of(kept)
        return marshal.dumps(lean if dropped.isdisjoint(_names_used(lean)) else code_of(whole))


@cache
def loader(modules: tuple[str, ...], compiled: bool = False) -> str:
    packed = _compiled if compiled else _source
    return _LOADER.format(sources=ascii([(module, packed(module)) for module in modules]))


@cache
def program(module: str, compiled: bool = False) -> str:
    """A whole program that runs the module's `main()`."""
    return f"{loader(closure(module), compiled)}package.{module}.main()\n"
