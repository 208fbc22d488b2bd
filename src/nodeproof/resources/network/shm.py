"""The size of /dev/shm, which NCCL and PyTorch's data loaders fill."""

import re

from nodeproof import probe
from nodeproof.formats import FormatError, mount_table
from nodeproof.formats.lines import BLANKS, append_line, split_lines
from nodeproof.resources.image import at_next_boot
from nodeproof.resources.kind import MOUNT_TABLE, Node
from nodeproof.resources.remedy import Command, Edit, Remedy
from nodeproof.resources.verdict import Verdict, attempt, failed, passed, worst

_SHM, _FSTAB = "/dev/shm", "/etc/fstab"
_MEMORY = probe.run("grep", "^MemTotal:", "/proc/meminfo")  # the rest of that file never stays the same
PROBES = (_MEMORY, probe.read(_FSTAB))
_MIB = 1 << 20
_WORD, _GAP = f"[^{BLANKS}]+", f"[{BLANKS}]+"


def _bytes(size: str | None, memory: int) -> int:
    """A tmpfs's `size` option. Zero lifts the limit."""
    if not (parts := re.fullmatch(r"([0-9]+)([kmgtpe%]?)", (size or "50%").lower())):
        raise FormatError(f"size={size} for {_SHM}")
    number = int(parts[1])
    return (memory * number // 100 if parts[2] == "%" else number << 10 * " kmgtpe".index(parts[2] or " ")) or memory


def _is_shm(line: str) -> bool:
    return any(mount.point.rstrip("/") == _SHM for mount in mount_table.parse(line))


def _with_size(text: str, size: str, flags: list[str]) -> str:
    def resized(line: str) -> str:
        fields = re.fullmatch(rf"([{BLANKS}]*(?:{_WORD}{_GAP}){{2}}{_WORD})(?:({_GAP})({_WORD}))?(.*)", line, re.DOTALL)
        assert fields
        options = [option for option in (fields[3] or "defaults").split(",") if not option.startswith("size=")]
        return f"{fields[1]}{fields[2] or ' '}{','.join([*options, size])}{fields[4]}"

    if any(map(_is_shm, lines := split_lines(text))):
        return "".join(resized(line) if _is_shm(line) else line for line in lines)
    return append_line(text, f"tmpfs {_SHM} tmpfs {','.join([*flags, size])} 0 0")


def _after_boot(megabytes: int, memory: int, flags: list[str], node: Node) -> Verdict:
    file = node.facts.file(_FSTAB)
    lines = [(number, line) for number, line in enumerate(split_lines(file.text if file else ""), 1) if _is_shm(line)]
    size = _bytes(mount_table.parse(lines[0][1])[0].option("size") if lines else None, memory) // _MIB
    if size >= megabytes:
        return passed("")
    source = f"{_FSTAB}:{lines[0][0]} gives it" if lines else "it gets half of the memory,"
    edit = Edit(_FSTAB, lambda text: _with_size(text, f"size={megabytes}m", flags))
    fix = f"give {_SHM} size={megabytes}m in {_FSTAB}"
    return failed(f"{size} MiB after the next boot", f"at the next boot {source} {size} MiB", fix, Remedy((edit,)))


def judge(megabytes: int, node: Node) -> Verdict:
    if not (total := re.search(r"(\d+) kB", node.facts.stdout(_MEMORY))):
        raise FormatError("MemTotal in /proc/meminfo")
    memory = int(total[1]) << 10
    mount = mount_table.holding(_SHM, mount_table.parse(node.facts.value(MOUNT_TABLE) or ""))
    if mount is None or (mount.point, mount.type) != (_SHM, "tmpfs"):
        return failed("not mounted", f"{_SHM} is not a tmpfs of its own", f"mount -t tmpfs tmpfs {_SHM}")
    if "ro" in mount.options:
        return failed("read-only", f"{_SHM} is mounted read-only", f"mount -o remount,rw {_SHM}")
    size = _bytes(mount.option("size"), memory) // _MIB
    if megabytes * _MIB > memory:
        message = f"the node has only {memory // _MIB} MiB of memory to back it"
        return failed(f"{size} MiB", message, "lower network.min_shm_mb, or look for failed memory")
    now = passed(f"{size} MiB")
    if size < megabytes:
        grow, shrink = (
            ("mount", "-o", f"remount,size={to}", _SHM) for to in (f"{megabytes}m", mount.option("size") or "50%")
        )
        now = failed(f"{size} MiB", f"{_SHM} holds {size} MiB", " ".join(grow), Remedy((Command(grow, undo=shrink),)))
    flags = [flag for flag in mount.options if flag in ("rw", "nosuid", "nodev", "noexec")]
    return worst(now, at_next_boot(node, attempt(_after_boot, megabytes, memory, flags, node)))
