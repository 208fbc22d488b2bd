"""One pass over a ticket's logs, which keeps the clues and a few lines for each thing that was seen."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from nodeproof.errors import InputError, Where
from nodeproof.tickets.knowledge import SEVERAL_HOSTS, Knowledge, Meaning
from nodeproof.tickets.logs import clues
from nodeproof.tickets.logs.clues import Clues, Mentions, Peer, gather
from nodeproof.tickets.logs.phrases import DIGITS
from nodeproof.tickets.logs.reading import Line, Log, NotText
from nodeproof.tickets.logs.sieve import Sieve

_KEPT_LINES = 3
_FRAME = re.compile(r'File "([^"]{1,400})", line \d')
_INSTALLED = re.compile(r"(?:site|dist)-packages|[/\\]lib(?:64)?[/\\]|/(?:torch|ray|jax|distributed)/|^<frozen|\.pyx$")
_FRAME_LINES = 4
"""From the last frame of a traceback, past its source line and markers, to the exception."""


@dataclass
class Sighting:
    """All the lines that say one thing."""

    order: int = 0
    """Where the first of them stands in the ticket."""
    lines: dict[tuple[str, bytes], Line] = field(default_factory=dict)
    """The first few that differ in file or wording."""
    hosts: set[str] = field(default_factory=set)
    peers: set[Peer] = field(default_factory=set)
    unplaced: set[tuple[str, int | None]] = field(default_factory=set)
    """The file and rank of lines that name no host."""

    def add(self, order: int, line: Line, seen: Mentions) -> None:
        self.order = self.order or order
        if len(self.lines) < _KEPT_LINES:
            self.lines.setdefault((line.file, line.text.encode().translate(None, DIGITS)), line)
        gather(self.hosts, seen.hosts)
        gather(self.peers, seen.peers)
        if not seen.hosts:
            gather(self.unplaced, [(line.file, seen.rank)])


@dataclass
class Sightings:
    clues: Clues = field(default_factory=Clues)
    signs: dict[frozenset[tuple[str, int]], Sighting] = field(default_factory=lambda: defaultdict(Sighting))
    """By all the signs that the lines show. Which of them holds is known only at the end of the ticket."""
    observations: set[str] = field(default_factory=set)
    failures: Sighting = field(default_factory=Sighting)
    echoes: Sighting = field(default_factory=Sighting)
    notes: list[str] = field(default_factory=list)
    _count: int = 0
    _own_frame: Line | None = None

    def is_in_own_code(self, line: Line) -> bool:
        if frame := _FRAME.search(line.text):
            self._own_frame = None if _INSTALLED.search(frame[1]) else line
        last = self._own_frame
        return last is not None and last.file == line.file and line.number - last.number <= _FRAME_LINES

    def conclude(self) -> None:
        if len(self.clues.interfaces) > 1 or len({host.partition(".")[0] for host in self.clues.hosts}) > 1:
            self.observations.add(SEVERAL_HOSTS)
        if "crashed" in self.observations:  # job scripts go on to print "finished" whatever happened
            self.observations.discard("finished")

    def add(self, line: Line, meaning: Meaning) -> None:
        self._count += 1
        seen = self.clues.read(line)
        if "harmless" in meaning.marks:
            return
        self.observations |= meaning.observations
        if meaning.signs:
            self.signs[frozenset(meaning.signs)].add(self._count, line, seen)
        if meaning.marks:
            (self.echoes if "echoes" in meaning.marks else self.failures).add(self._count, line, seen)


def read_logs(logs: Sequence[Log], knowledge: Knowledge) -> Sightings:
    found, sieve = Sightings(), Sieve(knowledge.phrases, clues.WORDS)
    for log in logs:
        found.clues.read_name(log.name)
        try:
            for block in log.blocks():
                for line, phrases in sieve.sift(log.name, block):
                    found.add(line, knowledge.meaning(phrases, found.is_in_own_code(line)))
        except NotText:
            if not log.from_folder:
                raise
            log.notes.append("left out, since it is not text")
        found.notes += (f"{log.name}: {note}" for note in log.notes)
    if logs and not any(log.lines for log in logs):
        if found.notes or len(logs) > 1:
            raise InputError("; ".join(["there is no text to read", *found.notes[:3]]))
        raise InputError("is empty; a job's errors may be in another file (sbatch --error)", Where(logs[0].name))
    if sieve.sampled:
        found.notes.append("Lines that repeat very often were sampled, so lists of hosts and ranks may be incomplete.")
    found.conclude()
    return found
