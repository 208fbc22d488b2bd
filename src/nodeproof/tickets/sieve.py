"""Finding the few lines of a log that are worth a close look, without running Python code on each of the rest.

Lines that differ only in digits and punctuation have one shape, and a shape's words tell which phrases may match."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import compress, count

from nodeproof.tickets.phrases import DIGITS, PLAIN, Phrase, as_words
from nodeproof.tickets.reading import Block, Line

_IN_FULL = 100_000
"""After this many lines were looked at, repeats are sampled."""
_OF_ONE_KIND = 2_000
_NEW_SHAPES_PER_BLOCK = 5
_REMEMBERED_BYTES = 16 << 20
_COMMON = frozenset(
    b"nccl info warn warning error failed cuda rank torch python memory device process training model".split()
)
_Candidates = frozenset[Phrase]


class Sieve:
    def __init__(self, phrases: Iterable[Phrase], clue_words: Iterable[str]) -> None:
        self._by_word: dict[bytes, list[Phrase]] = defaultdict(list)
        for phrase in phrases:
            self._by_word[max(phrase.needs, key=lambda word: (word not in _COMMON, len(word), word))].append(phrase)
        self._clue_words = frozenset(word.encode() for word in clue_words)
        self._words = frozenset(self._by_word) | self._clue_words
        self._needed = self._words.union(*(each.needs for group in self._by_word.values() for each in group))
        self._by_vocabulary: dict[frozenset[bytes], _Candidates | None] = {}
        self._shapes: dict[bytes, _Candidates | None] = {}
        self._remembered = self._looked_at = 0
        self._of_kind: Counter[_Candidates] = Counter()

    @property
    def sampled(self) -> bool:
        return self._looked_at >= _IN_FULL

    def _candidates(self, shape: bytes) -> _Candidates | None:
        words = shape.split()
        if shape.find(b"error") >= 0:
            words.append(b"error")  # so that <Error:> finds KeyError:
        elif self._words.isdisjoint(words):
            return None
        vocabulary = self._needed.intersection(words)
        if vocabulary not in self._by_vocabulary:
            keyed = (phrase for word in vocabulary for phrase in self._by_word.get(word, ()))
            found = frozenset(phrase for phrase in keyed if phrase.needs <= vocabulary)
            self._by_vocabulary[vocabulary] = found if found or vocabulary & self._clue_words else None
            self._remembered += 1000
        return self._by_vocabulary[vocabulary]

    def _has_room(self, candidates: _Candidates) -> bool:
        return not self.sampled or self._of_kind[candidates] < _OF_ONE_KIND

    def _wanted(self, shapes: set[bytes]) -> dict[bytes, _Candidates]:
        if self._remembered > _REMEMBERED_BYTES:
            self._shapes, self._by_vocabulary, self._remembered = {}, {}, 0
        new = shapes.difference(self._shapes)
        self._shapes.update(zip(new, map(self._candidates, new), strict=True))
        self._remembered += sum(map(len, new)) + 100 * len(new)
        wanted = {}
        extra: Counter[_Candidates] = Counter()
        for shape in shapes:
            if (candidates := self._shapes[shape]) is None:
                continue
            if self._has_room(candidates):
                wanted[shape] = candidates
            elif shape in new and extra[candidates] < _NEW_SHAPES_PER_BLOCK:
                extra[candidates] += 1
                wanted[shape] = candidates
        return wanted

    def sift(self, file: str, block: Block) -> Iterator[tuple[Line, list[Phrase]]]:
        """Lines that hold a phrase or may hold a clue, each with the phrases that it holds."""
        shapes = b"\n".join(block.lines).translate(PLAIN, DIGITS).split(b"\n")
        if not (wanted := self._wanted(set(shapes))):
            return
        for index in compress(count(), map(wanted.__contains__, shapes)):
            candidates = wanted[shapes[index]]
            self._looked_at += 1
            self._of_kind[candidates] += 1
            if not self._has_room(candidates):
                del wanted[shapes[index]]
            text = block.lines[index].decode(errors="replace").replace("\xa0", " ").strip()
            words = as_words(block.lines[index]) if candidates else ""
            yield Line(file, block.numbers[index], text), [each for each in candidates if each.is_in(text, words)]
