"""Jinja's sandbox, with every loop, call and operator charged to the allowance. What would outgrow it is not begun."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from nodeproof.site.templates.allowance import ITEM_SIZE, MeasuredList, TooMuch, counted, require_room, size_of, spend
from nodeproof.site.templates.scalars import Unusable

MAX_RANGE = 100_000
MAX_DIGITS = 1000
_MAX_BITS = (10**MAX_DIGITS).bit_length()
_STEP, _COUNTED = "(step)", "(counted)"  # not names that a template can spell
_LOOKUPS = ("get", "items", "keys", "values")
_PADDING = ("center", "ljust", "rjust", "zfill", "to_bytes")
_AT_EACH_CHARACTER = ("translate", "urlize", "wordwrap")


def _widest(arguments: Iterable[Any]) -> int:
    return max((abs(each) if isinstance(each, int) else size_of(each) for each in arguments), default=0)


def _formatted_size(pattern: str, arguments: list[Any]) -> int:
    """At most: each field may be as wide as it says, and hold the largest argument."""
    values = [part for each in arguments for part in (each.values() if isinstance(each, dict) else [each])]
    fields = re.findall(r"%(?:\([^)]*\))?[-#+ 0-9.*]*|\{[^}]*", pattern)
    stated = (int(digits[:12]) for field in fields for digits in re.findall(r"[1-9][0-9]*", field.rpartition(")")[2]))
    given = sum(_widest(values) for field in fields if "*" in field or "{" in field[1:])
    return sum(stated) + given + len(fields) * max(map(size_of, values), default=0)


def _growth(name: str, subject: Any, arguments: list[Any]) -> int:
    """The most that a filter or a method can add, for those that can give far more than they get."""
    if name in _PADDING:
        return _widest(arguments)
    if name in ("batch", "slice"):
        return _widest(arguments[:1]) * (ITEM_SIZE + sum(map(size_of, arguments[1:]))) + _widest(arguments)
    if name == "round":
        _require_digits(4 * _widest(arguments))
    if name in ("format", "format_map"):
        return _formatted_size(str(subject), arguments)
    if name == "tojson":
        return size_of(subject) // 8 * _widest(arguments)
    if name in ("indent", "expandtabs"):
        return (len(re.findall(r"[^\S ]", str(subject))) + 1) * _widest(arguments)
    if name in _AT_EACH_CHARACTER:
        return len(str(subject)) * max(map(size_of, arguments), default=0)
    if name == "replace" and len(arguments) > 1:
        if isinstance(subject, bytes):
            return subject.count(arguments[0]) * size_of(arguments[1])
        return str(subject).count(str(arguments[0])) * len(str(arguments[1]))
    return 0


def _require_digits(bits: int) -> None:
    if bits > _MAX_BITS:
        raise TooMuch(f"the template makes a number of more than {MAX_DIGITS:,} digits")


def _joinable(items: Any, separator: Any) -> Any:
    items = list(items) if isinstance(items, Iterator) else items
    require_room(len(items) * len(str(separator)) if hasattr(items, "__len__") else 0)
    return items


def _refuse_unusable(arguments: Iterable[Any]) -> None:
    """A test such as `is string` would otherwise answer for a value that nobody knows."""
    for argument in arguments:
        if isinstance(argument, Unusable):
            argument.refuse()


def _bounded(name: str, function: Any) -> Callable[..., Any]:
    first = int(hasattr(function, "jinja_pass_arg"))

    @functools.wraps(function)
    def bounded(*given: Any, **named: Any) -> Any:
        subject, *arguments = *given[first:], *named.values()
        if name not in ("default", "d"):
            _refuse_unusable((subject, *arguments))
        if name == "join":
            separator = named.get("d", given[first + 1] if given[first + 1 :] else "")
            given = (*given[:first], _joinable(subject, separator), *given[first + 1 :])
        require_room(_growth(name, subject, arguments))
        value = function(*given, **named)
        if any(value is each for each in (subject, *arguments)):
            spend()
            return value
        return counted(value)

    return bounded


def _range(*bounds: int) -> range:
    if range(*bounds)[MAX_RANGE:]:
        raise TooMuch(f"a range has more than {MAX_RANGE:,} numbers")
    return range(*bounds)


def _step(value: Any) -> Any:
    spend()
    return value


class _Namespace(Namespace):
    def __repr__(self) -> str:
        raise TypeError("a namespace is not a value; name one of its members")


def _filtered(node: nodes.Expr, name: str) -> nodes.Expr:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def _stepping(line: int) -> nodes.Stmt:
    return nodes.ExprStmt(_filtered(nodes.Const(0, lineno=line), _STEP), lineno=line)


class _Meters(NodeTransformer):
    """For what the sandbox has no hook: loops, `~`, and lists and maps that are written out."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.body.insert(0, _stepping(node.lineno))
        node.test = node.test and _filtered(node.test, _STEP)  # type: ignore[arg-type]
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        return _filtered(self.visit(nodes.List(node.nodes, lineno=node.lineno)), "join")

    def visit_List(self, node: nodes.Expr) -> nodes.Node:
        self.generic_visit(node)
        return _filtered(node, _COUNTED) if getattr(node, "ctx", "load") == "load" else node

    visit_Dict = visit_Tuple = visit_List


class _Generator(CodeGenerator):
    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:
        _Meters().visit(node)
        node.body.insert(0, _stepping(1))  # templates that include each other can multiply without a loop
        node.set_environment(self.environment)
        super().visit_Template(node, frame)


class BoundedEnvironment(ImmutableSandboxedEnvironment):
    code_generator_class = _Generator
    intercepted_binops = frozenset(("+", "*", "**", "%"))

    def __init__(self, filters: dict[str, Any], tests: dict[str, Any], **options: Any) -> None:
        super().__init__(optimized=False, **options)  # or constants would be worked out while compiling, unmetered
        self.filters = {name: _bounded(name, each) for name, each in (self.filters | filters).items()}
        self.filters |= {_STEP: _step, _COUNTED: counted}
        self.tests = {name: _bounded("", each) for name, each in {**self.tests, **tests}.items()}
        self.globals |= {"range": _range, "namespace": _Namespace}

    def concat(self, pieces: Iterable[str]) -> str:
        kept, size = [], 0
        for piece in pieces:
            size = require_room(size + len(piece))
            kept.append(piece)
        spend(size / 1024)
        return "".join(kept)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "+" and isinstance(left, list) and isinstance(right, list):
            return MeasuredList.of([*left, *right], size_of(left) + size_of(right))
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length()
            _require_digits((bits - 1) * right if operator == "**" else bits + right.bit_length() - 1)
        elif operator == "*" and (isinstance(left, int) or isinstance(right, int)):
            require_room(size_of(right) * left if isinstance(left, int) else size_of(left) * right)
        elif operator == "%" and isinstance(left, str | bytes):
            require_room(_formatted_size(str(left), list(right) if isinstance(right, tuple) else [right]))
        return counted(super().call_binop(context, operator, left, right))

    def call(self, context: Context, function: Any, /, *given: Any, **named: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # the sandbox wraps str.format
        name = "" if isinstance(method, jinja2.Undefined | Unusable) else getattr(method, "__name__", "")
        subject = getattr(method, "__self__", None) if name else None
        if isinstance(subject, str | bytes | int):
            if name == "join" and given:
                given = (_joinable(given[0], subject), *given[1:])
            own = [value for key, value in named.items() if key not in ("_loop_vars", "_block_vars")]
            require_room(_growth(name, subject, [*given, *own]))
        spend()
        value = super().call(context, function, *given, **named)
        return value if name in _LOOKUPS or isinstance(value, range) else counted(value)
