"""Going on after an error in a site, so that one run reports all of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import ParamSpec, Self, TypeVar

from nodeproof.errors import InputError, Where

MAX_SHOWN = 20
MAX_KEPT = 1000
"""A file that is no inventory at all has an error on each line, so the search must end somewhere."""
_Item = TypeVar("_Item")
_Value = TypeVar("_Value")
_Arguments = ParamSpec("_Arguments")


class TooMuch(InputError):
    """A limit was passed. That ends all work on the site, since going on could take as long again for each host."""


class SeveralErrors(InputError):
    """Its `cause` and `where` are the first error's."""

    def __init__(self, errors: Sequence[InputError]) -> None:
        super().__init__(errors[0].cause, errors[0].where)
        self.errors = errors

    def __str__(self) -> str:
        lines = [str(error) for error in self.errors[:MAX_SHOWN]]
        if more := len(self.errors[MAX_SHOWN:]):
            lines.append(f"and {'at least ' if len(self.errors) >= MAX_KEPT else ''}{more} more")
        return "\n".join(lines)


def errors_in(error: InputError) -> Sequence[InputError]:
    return error.errors if isinstance(error, SeveralErrors) else [error]


def as_one(errors: Iterable[InputError]) -> InputError:
    """Each message once, by line. Files stay in the order in which they were read."""
    by_file: dict[str, dict[str, InputError]] = {}
    for error in errors:
        for part in errors_in(error):
            by_file.setdefault(_place(part).file, {}).setdefault(str(part), part)
    ordered = [error for in_file in by_file.values() for error in sorted(in_file.values(), key=_place)]
    return ordered[0] if len(ordered) == 1 else SeveralErrors(ordered)


def _place(error: InputError) -> Where:
    return error.where or Where("")


def reworded(error: InputError, new_cause: Callable[[InputError], str]) -> InputError:
    return as_one(type(part)(new_cause(part), part.where) for part in errors_in(error))


class Problems:
    """Raises all that it has collected at the end of its `with` block, so nothing is built from a bad site."""

    def __init__(self) -> None:
        self.errors: dict[str, InputError] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        if isinstance(raised, InputError):
            self._keep(raised)
        elif raised is not None:
            return
        if self.errors:
            raise as_one(self.errors.values()) from None

    def _keep(self, error: InputError) -> None:
        for part in errors_in(error):
            self.errors.setdefault(str(part), part)

    def add(self, error: InputError) -> None:
        self._keep(error)
        if len(self.errors) >= MAX_KEPT or any(isinstance(part, TooMuch) for part in errors_in(error)):
            raise error

    def add_at_new_places(self, error: InputError) -> None:
        """For errors that differ only in a host's name or values."""
        places = {known.where for known in self.errors.values() if known.where}
        if new := [part for part in errors_in(error) if part.where not in places or isinstance(part, TooMuch)]:
            self.add(as_one(new))

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add(error)

    def attempt(
        self, work: Callable[_Arguments, _Value], *arguments: _Arguments.args, **named: _Arguments.kwargs
    ) -> _Value | None:
        try:
            return work(*arguments, **named)
        except InputError as error:
            self.add(error)
            return None


def map_all(work: Callable[[_Item], _Value], items: Iterable[_Item]) -> list[_Value]:
    """As `map`, but every item is tried before the errors are raised."""
    values = []
    with Problems() as problems:
        for item in items:
            try:
                values.append(work(item))
            except InputError as error:
                problems.add(error)
    return values
