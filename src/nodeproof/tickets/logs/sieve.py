"""Finding the few lines of a log that are worth a close look, without running Python code on each of the rest.

Lines that differ only in numbers and punctuation have one shape, and a shape's words tell which phrases may match."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import compress, count
from operator import not_

from nodeproof.tickets.logs.phrases import DIGITS, PLAIN, Phrase, as_words
from nodeproof.tickets.logs.reading import Block, Line

_IN_FULL = 3 << 20
"""After this many bytes had a close look, repeats are sampled."""
_OF_ONE_KIND = 50 << 10
_NEW_SHAPES_PER_BLOCK = 2
_SPARE_BYTES_PER_BLOCK = 400
"""For a close look at new shapes of a kind that has had its share."""
_BLOCKS_UNLEARNT = 30
"""After a block in which hardly a shape repeats, this many are searched without remembering theirs."""
_REMEMBERED_BYTES = 16 << 20
_HEXADECIMAL = DIGITS + b"abcdefABCDEF"
_COMMON = frozenset(
    b"nccl info warn warning error failed cuda rank torch python memory device process training model".split()
)
_Candidates = frozenset[Phrase]


class Sieve:
    def __init__(self, phrases: Iterable[Phrase], clue_words: frozenset[bytes]) -> None:
        self._by_word: dict[bytes, list[Phrase]] = defaultdict(list)
        for phrase in phrases:
            self._by_word[max(phrase.needs, key=lambda word: (word not in _COMMON, len(word), word))].append(phrase)
        self._clue_words = clue_words
        self._words = frozenset(self._by_word) | self._clue_words
        self._needed = self._words.union(*(phrase.needs for group in self._by_word.values() for phrase in group))
        self._by_vocabulary: dict[frozenset[bytes], _Candidates | None] = {}
        self._known: set[bytes] = set()
        self._promising: dict[bytes, _Candidates] = {}
        self._remembered = self._looked_at = self._spare = self._unlearnt = 0
        self._of_kind: Counter[_Candidates] = Counter()
        self._of_finding: Counter[frozenset[Phrase]] = Counter()
        self.sampled = False

    def _candidates(self, words: list[bytes]) -> _Candidates | None:
        vocabulary = self._needed.intersection(words)
        if vocabulary not in self._by_vocabulary:
            keyed = (phrase for word in vocabulary for phrase in self._by_word.get(word, ()))
            found = frozenset(phrase for phrase in keyed if phrase.needs <= vocabulary)
            self._by_vocabulary[vocabulary] = found if found or vocabulary & self._clue_words else None
            self._remembered += 1000 + 50 * len(found)
        return self._by_vocabulary[vocabulary]

    def _with_a_word(self, lines: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
        """The places of the lines that have a word of note, and those lines in plain form."""
        text = b"\n".join(lines).translate(PLAIN, DIGITS)
        plain = text.split(b"\n")
        if b"error" in text:  # so that <Error:> finds KeyError:
            plain = [line + b" error" if line.find(b"error") >= 0 else line for line in plain]
        has_a_word = map(not_, map(self._words.isdisjoint, map(bytes.split, plain)))
        return ((place, plain[place]) for place in compress(count(), has_a_word))

    def _learn(self, shapes: list[bytes], lines: list[bytes]) -> list[bytes]:
        """Returns the promising shapes among those that are new."""
        if self._remembered > _REMEMBERED_BYTES:
            self._known, self._promising, self._by_vocabulary, self._remembered = set(), {}, {}, 0
        if self._known.issuperset(shapes):
            return []
        new = dict(compress(zip(shapes, lines, strict=True), map(not_, map(self._known.__contains__, shapes))))
        self._known.update(new)
        self._remembered += sum(map(len, new.values())) + 100 * len(new)
        learnt, new_shapes = [], list(new)
        for place, line in self._with_a_word(new.values()):
            if (candidates := self._candidates(line.split())) is not None:
                self._promising[new_shapes[place]] = candidates
                learnt.append(new_shapes[place])
        if len(new) - len(learnt) > 0.9 * len(shapes) and not self._unlearnt:
            self._unlearnt = _BLOCKS_UNLEARNT
        return learnt

    def _has_room(self, candidates: _Candidates) -> bool:
        if self._looked_at < _IN_FULL or self._of_kind[candidates] < _OF_ONE_KIND:
            return True
        self.sampled = True
        return False

    def _is_worth_more(self, found: frozenset[Phrase], size: int) -> bool:
        """Of a line whose kind has had its share. Reading its clues costs far more than matching its phrases."""
        self._of_finding[found] += size
        if found and self._of_finding[found] - size < _OF_ONE_KIND:
            return True
        if self._spare < size:
            return False
        self._spare -= size
        return True

    def _wanted(self, shapes: list[bytes], lines: list[bytes]) -> set[bytes]:
        wanted = set()
        taken: Counter[_Candidates] = Counter()
        for shape in self._learn(shapes, lines):
            taken[self._promising[shape]] += 1
            if taken[self._promising[shape]] <= _NEW_SHAPES_PER_BLOCK:
                wanted.add(shape)
        kinds = set(map(self._promising.get, shapes))
        if roomy := {kind for kind in kinds if kind is not None and self._has_room(kind)}:
            wanted.update(compress(shapes, map(roomy.__contains__, map(self._promising.get, shapes))))
        return wanted

    def sift(self, file: str, block: Block) -> Iterator[tuple[Line, list[Phrase]]]:
        """Lines that hold a phrase or may hold a clue, each with the phrases that it holds."""
        self._spare += _SPARE_BYTES_PER_BLOCK
        if self._unlearnt:
            self._unlearnt -= 1
            if not (places := [place for place, _ in self._with_a_word(block.lines)]):
                return
            block = Block([block.numbers[place] for place in places], [block.lines[place] for place in places])
        shapes = b"\n".join(block.lines).translate(PLAIN, _HEXADECIMAL).split(b"\n")
        if not (wanted := self._wanted(shapes, block.lines)):
            return
        for index in compress(count(), map(wanted.__contains__, shapes)):
            line, candidates = block.lines[index], self._promising[shapes[index]]
            has_room, size = self._has_room(candidates), len(line) + 50
            self._looked_at += size
            self._of_kind[candidates] += size
            if not self._has_room(candidates):
                wanted.remove(shapes[index])
            text = line.decode(errors="replace").replace("\xa0", " ").strip()
            words = as_words(line) if candidates else ""
            found = [phrase for phrase in candidates if phrase.is_in(text, words)]
            if has_room or self._is_worth_more(frozenset(found), size):
                yield Line(file, block.numbers[index], text), found
