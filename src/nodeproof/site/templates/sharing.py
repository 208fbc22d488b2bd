"""Work that depends on a host only through its variables, done once for all hosts that agree on those it reads."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from nodeproof.site.templates.variables import Variables

Outcome = TypeVar("Outcome")


class SharedWork(Generic[Outcome]):
    def __init__(self, work: Callable[[Variables, Variables | None], Outcome]) -> None:
        self._work = work
        # A condition can make some hosts read other variables than the rest do.
        self._by_names_read: dict[tuple[str, ...], dict[Hashable, Outcome]] = {}

    def outcome(self, variables: Variables, decoy: Variables | None) -> Outcome:
        def inputs(names: tuple[str, ...]) -> Hashable:
            return variables.as_written(names), None if decoy is None else decoy.as_written(names)

        for names, outcomes in self._by_names_read.items():
            if (key := inputs(names)) in outcomes:
                return outcomes[key]
        read: set[str] = set()
        outcome = self._work(variables.watched(read), None if decoy is None else decoy.watched(read))
        names = tuple(sorted(read))
        self._by_names_read.setdefault(names, {})[inputs(names)] = outcome
        return outcome
