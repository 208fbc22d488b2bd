"""Characters that come with text pasted from a web page or a word processor, and pass for plain ones."""

import re
import unicodedata

UNSEEN = "\xa0\xad\u2000-\u200c\u200e\u200f\u202a-\u202f\u2060\u3000\ufeff"
"""For a character class: spaces that no configuration file takes for one, and marks without width."""
QUOTES = "\u201c\u201d\u2018\u2019\u201e\u201a\xab\xbb"
_LOOKALIKE = re.compile(f"[{UNSEEN}{QUOTES}\u2010-\u2015\u2212\u2260\u2264\u2265\uff01-\uff5e]")


def hint(text: str) -> str:
    """The end of an error message about `text`, or nothing."""
    if not (found := _LOOKALIKE.search(text)):
        return ""
    if found[0] in QUOTES:
        return "; it has typographic quotes, so use straight ones"
    return f"; it has a pasted {unicodedata.name(found[0]).lower()} (U+{ord(found[0]):04X}), so type it again"
