"""Resource limits as systemd writes them: in unit files, and in `systemctl show`."""

import re
from collections.abc import Iterator

from nodeproof.formats import FormatError
from nodeproof.formats.limits_conf import RESOURCES, UNLIMITED
from nodeproof.formats.lines import split_lines

_POWERS = "BKMGTPE"


def setting(item: str) -> str:
    return f"Limit{item.upper()}"


def _limit(word: str, item: str) -> float | None:
    if word == "infinity":
        return UNLIMITED
    unit = RESOURCES[item].unit
    size = re.fullmatch(r"([0-9]{1,30}(?:\.[0-9]+)?) *([BKMGTPE]?)" if unit > 1 else r"([0-9]+)()", word)
    if not size:
        return None
    count = (float(size[1]) if "." in size[1] else int(size[1])) * (1 << 10 * _POWERS.index(size[2]))
    return UNLIMITED if count >= (1 << 64) - 1 else int(count // unit)  # systemd 219 shows infinity as that number


def assignments(text: str, item: str) -> Iterator[tuple[int, dict[str, float]]]:
    """The line and the soft and hard limit of each assignment that systemd accepts. `unlimited` is not one."""
    section = ""
    for number, line in enumerate(map(str.strip, split_lines(text)), 1):
        name, _, value = (part.strip() for part in line.partition("="))
        if line.startswith("["):
            section = line
        elif section == "[Service]" and name == setting(item):
            first, colon, second = value.partition(":")
            soft, hard = _limit(first, item), _limit(second if colon else first, item)
            if soft is not None and hard is not None and soft <= hard:
                yield number, {"soft": soft, "hard": hard}


def shown(text: str, name: str, item: str) -> dict[str, float]:
    """A property of `systemctl show`, with the one that has its name and `Soft`."""
    properties = dict(line.partition("=")[::2] for line in text.splitlines())
    hard = _limit(properties.get(name, ""), item)
    soft = _limit(properties.get(f"{name}Soft", properties.get(name, "")), item)
    if soft is None or hard is None:
        raise FormatError(f"`systemctl show` gave no {name}")
    return {"soft": soft, "hard": hard}


def written(limits: dict[str, float], item: str, infinite: str = "infinity") -> str:
    """`SOFT:HARD` in bytes, as systemd and prlimit take it; one value if they are equal."""
    sides = (limits["soft"], limits["hard"])
    words = (infinite if limit == UNLIMITED else str(int(limit) * RESOURCES[item].unit) for limit in sides)
    return ":".join(dict.fromkeys(words))
