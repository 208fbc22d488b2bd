"""The `sysctl` key of a role, and its values as the kernel reads them."""

import re
from typing import Annotated, Any

from pydantic import PlainValidator

from nodeproof.formats import FormatError, sysctl_conf
from nodeproof.formats.intervals import parse_ports
from nodeproof.formats.lines import words
from nodeproof.resources.schema import BadKey, one_line, port_list, port_range, read_by, scalars

PORT_RANGE = "net.ipv4.ip_local_port_range"
RESERVED_PORTS = "net.ipv4.ip_local_reserved_ports"
_UNPRIVILEGED_START = "net.ipv4.ip_unprivileged_port_start"
_FLAGS = {"true": "1", "yes": "1", "on": "1", "false": "0", "no": "0", "off": "0"}


def _value(key: str, written: Any) -> str:
    if key == PORT_RANGE:
        return "{} {}".format(*port_range(written))
    if key == RESERVED_PORTS:
        return str(port_list(written))
    value = one_line(" ".join(scalars(written))).replace("\t", " ")
    if value[:1].isdigit() and (size := re.search(r"(?<!\S)[0-9.]+ ?[KMGT](i?B)?(?!\S)", value, re.IGNORECASE)):
        # Some count bytes, some KiB and some pages, so it cannot be converted.
        raise ValueError(
            f"the kernel takes no units, as in '{size[0]}'; write the number that `sysctl {key}` would show"
        )
    return _FLAGS.get(value.lower(), value) if getattr(written, "plain", False) else value


def _settings(written: Any) -> dict[str, str]:
    if not isinstance(written, dict):
        raise ValueError("expected a map like `vm.swappiness: 10`")
    settings: dict[str, str] = {}
    for name, value in written.items():
        path = sysctl_conf.key_to_path(name)
        if not re.fullmatch(r"\w[\w-]*(/\w[\w.@:-]*)+", path, re.ASCII):
            raise BadKey(name, f"'{name}' is not a kernel parameter's name, such as vm.swappiness")
        if (key := sysctl_conf.path_to_key(path)) in settings:
            raise BadKey(name, f"{key} is given twice, in two spellings")
        try:
            settings[key] = _value(key, value)
        except ValueError as error:
            raise BadKey(name, f"{key}: {error}") from None
    if PORT_RANGE in settings and _UNPRIVILEGED_START not in settings and int(settings[PORT_RANGE].split()[0]) < 1024:
        raise BadKey(PORT_RANGE, f"the kernel refuses a {PORT_RANGE} that starts below 1024")
    return settings


SysctlSpec = Annotated[dict[str, str], PlainValidator(_settings, dict[str, Annotated[str, read_by(str, "value")]])]


def _number(word: str) -> int | str:
    """As the kernel reads it: 0x for hexadecimal, a leading 0 for octal."""
    try:
        return int(word, 8) if re.fullmatch(r"0[0-7]+", word) else int(word, 0)
    except ValueError:
        return word


def same(key: str, one: str, other: str) -> bool:
    if key == RESERVED_PORTS:
        try:
            return parse_ports(one, lowest=0) == parse_ports(other, lowest=0)
        except FormatError:
            return False
    return list(map(_number, words(one))) == list(map(_number, words(other)))


def miscounted(running: str, wanted: str) -> bool:
    """The kernel takes too few numbers, or too many, without complaint, and then never shows what was written."""
    has, gets = running.split(), wanted.split()
    return bool(has) and len(has) != len(gets) and all(isinstance(_number(word), int) for word in has + gets)


def proc_path(key: str) -> str:
    return f"/proc/sys/{sysctl_conf.key_to_path(key)}"
