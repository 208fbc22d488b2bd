"""File systems: mounted as declared, answering, with room, and mounted again at the next boot."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, WrapValidator

from nodeproof import probe
from nodeproof.facts import NoEvidence
from nodeproof.formats import FormatError, mount_options, mount_table
from nodeproof.formats.mount_table import Mount
from nodeproof.probe import Probe
from nodeproof.resources.image import at_next_boot
from nodeproof.resources.kind import MOUNT_TABLE, Kind, Node, Rounds
from nodeproof.resources.remedy import Command, Edit, Phase, Remedy
from nodeproof.resources.schema import AbsolutePath, Line, Schema, one_line, scalar, scalars
from nodeproof.resources.verdict import Finding, Verdict, attempt, failed, passed, worst
from nodeproof.results import Status

_FSTAB = "/etc/fstab"
_TABLE_AGAIN = "/proc/mounts"
"""The same table under another name, so that it is read anew once an automounter has done its work."""
_WANTED_UNITS = "/etc/systemd/system/*.target.*/*.mount"
_MOUNTED_BY_INIT = ("/", "/dev", "/dev/shm", "/proc", "/run", "/sys", "/sys/fs/cgroup")
_DEAD = re.compile(r"Stale file handle|not connected|Input/output error|Host is down|endpoint shutdown|timed out")


class Room(NamedTuple):
    written: str
    size: int = 0
    percent: float = 0


def _room(written: Any) -> Room:
    text = scalar(written)
    if share := re.fullmatch(r"([0-9]{1,2}(?:\.[0-9]+)?) ?%", text):
        return Room(text, percent=float(share[1]))
    if text[-1:].isdigit() or text.endswith("%"):
        raise ValueError(f"'{text}' is not a size like 50G or a share like 10%")
    return Room(text, mount_options.size(text))


def _options(written: Any) -> tuple[str, ...]:
    options = tuple(one_line(word).strip() for item in scalars(written) for word in item.split(",") if word.strip())
    one_line(",".join(options))
    for option in options:
        if not option[0].isalnum() and option[0] != "_":
            raise ValueError(f"'{option}' is not a mount option, such as noatime")
        if option in ("bind", "rbind", "loop", "remount", "noauto") or re.search(r"\s|^size=.*%", option):
            raise ValueError(f"'{option}' cannot be compared with what the kernel shows; leave it out")
    return options


def _source(text: str) -> str:
    # To mount.fuse, NAME#... is a program to run.
    if not text.strip() or text[0] == "-" or re.match(r"[^/:=]*#", text):
        raise ValueError("must not be empty, or start with -, # or NAME#")
    return text


def _type(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+,-]*", text, re.ASCII):
        raise ValueError(f"'{text}' is not a file system's type, such as nfs")
    name, dot, subtype = text.partition(".")
    return name.lower() + dot + subtype


class MountSpec(Schema):
    source: Annotated[Line, AfterValidator(_source)] | None = None
    """A device, `UUID=...`, `LABEL=...` or `server:/export`. With this and `type`, apply can add it to fstab."""
    type: Annotated[Line, AfterValidator(_type)] | None = None
    """`nfs` also matches nfs4."""
    options: Annotated[tuple[str, ...], PlainValidator(_options)] = ()
    """Those that it must have, spelled as in /proc/mounts; it may have more. `_netdev` and its kin are looked for in
    fstab alone."""
    min_free: Annotated[Room, PlainValidator(_room)] | None = None
    """What users can still write: a size like `50G`, in powers of 1024, or a share like `10%`."""
    at_boot: bool = True
    """False leaves the next boot unjudged, as for a file system that its own daemon mounts."""
    timeout: Annotated[float, Field(ge=1, le=3600)] = 10
    """Seconds without an answer after which it counts as hung. Keep it under half of --timeout."""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.source, self.type, ",".join(self.options)))) or "mounted"


def _device(source: str) -> str | None:
    if tag := re.fullmatch(r'(UUID|LABEL|PARTUUID|PARTLABEL)="?([^"]+)"?', source):
        return f"/dev/disk/by-{tag[1].lower()}/" + tag[2].replace(" ", "\\x20").replace("/", "\\x2f")
    return source if source.startswith("/dev/") else None


def _unit_name(point: str) -> str:
    escaped = re.sub(r"[^\w:./]", lambda char: f"\\x{ord(char[0]):02x}", point.strip("/"))
    return escaped.replace("/", "-") + ".mount"


def _human(size: float) -> str:
    power = next(power for power in range(6) if size < 1024 ** (power + 1) or power == 5)
    return f"{size / 1024**power:.1f}{'BKMGTP'[power]}"


class _Point:
    def __init__(self, path: str, spec: MountSpec, node: Node) -> None:
        self.path, self.spec, self.node, self.facts = path, spec, node, node.facts

    @property
    def usage(self) -> Probe:
        """In a process of its own, which can be given up on. statfs always goes to the server; stat may be cached."""
        shown = "%S %b %a" if self.spec.min_free else "%S"
        return probe.run("stat", "--file-system", f"--format={shown}", self.path, timeout=self.spec.timeout)

    def _table(self, path: str) -> list[Mount]:
        if not (mounts := mount_table.parse(self.facts.value(path) or "")):
            raise NoEvidence(f"{path} lists nothing")
        return mounts

    @property
    def automounted(self) -> bool:
        above = (each for each in self._table(MOUNT_TABLE) if f"{self.path}/".startswith(f"{each.point}/"))
        return any(each.type == "autofs" for each in above)

    @property
    def mount(self) -> Mount | None:
        found = mount_table.holding(self.path, self._table(_TABLE_AGAIN if self.automounted else MOUNT_TABLE))
        return found if found and found.point == self.path and found.type != "autofs" else None

    @property
    def entry(self) -> Mount | None:
        file = self.facts.file(_FSTAB)
        entries = mount_table.parse(file.text if file else "")
        return next((each for each in reversed(entries) if (each.point.rstrip("/") or "/") == self.path), None)

    def _resolved(self, source: str) -> str:
        file = self.facts.file(device, probe.stat) if (device := _device(source)) else None
        return file.target if file else source.rstrip("/")

    def _other_file_system(self, found: Mount) -> bool:
        source, kind = self.spec.source, self.spec.type
        if kind and found.type not in (kind, "auto") and {kind, found.type} != {"nfs", "nfs4"}:
            return True
        return bool(source and source != found.source and self._resolved(source) != self._resolved(found.source))

    @property
    def _wanted_entry(self) -> Mount | None:
        spec, entry = self.spec, self.entry
        if entry and not self._other_file_system(entry):
            return entry._replace(point=self.path, options=mount_options.merged(entry.options, spec.options))
        if spec.source and spec.type:
            return Mount(spec.source, self.path, spec.type, mount_options.merged((), spec.options))
        return None

    def _mounting(self) -> Remedy | None:
        if self.automounted or not (wanted := self._wanted_entry):
            return None
        # Before files are written: they may belong on it, and a line that cannot be mounted must not reach fstab.
        argv = ("mount", "-t", wanted.type, "-o", ",".join(wanted.options), wanted.source, self.path)
        steps = (
            Command(("mkdir", "-p", self.path), phase=Phase.MODULES, undo=("true",)),
            Command(argv, phase=Phase.MODULES, undo=("umount", self.path)),
        )
        return Remedy(steps, f"Whatever is in {self.path} now is hidden by the mount.")

    def _remounting(self, found: Mount, lacking: list[str]) -> Remedy | None:
        back = [mount_options.way_back(option, found.options) or "" for option in lacking]
        # A file system that went read-only by itself is damaged.
        if not all(back) or ("rw" in lacking and not (self.entry and "ro" in self.entry.options)):
            return None
        change, undo = (
            ("mount", "--options-source=mtab", "-o", ",".join(["remount", *each]), self.path)
            for each in (lacking, back)
        )
        effect = f"Running programs see {self.path} become {','.join(lacking)}."
        return Remedy((Command(change, phase=Phase.MODULES, undo=undo),), effect, "restart")

    def now(self) -> Verdict:
        if not (found := self.mount):
            remedy = self._mounting()
            fix = "see the automounter's log" if self.automounted else "mount it"
            fix += "" if remedy or self.automounted else ", or give the role its source and type"
            return failed("not mounted", f"nothing is mounted on {self.path}", fix, remedy)
        actual = f"{found.source} {found.type}"
        if self._other_file_system(found):
            return failed(actual, f"{self.path} is another file system", "unmount it once it is idle, and apply")
        if lacking := mount_options.lacking(self.spec.options, found.options, running=True):
            message, fix = f"{self.path} is mounted without {','.join(lacking)}", "mount it again with those options"
            fix = f"look in dmesg for errors, then {fix}" if "rw" in lacking else fix
            return failed(f"{actual} {','.join(found.options)}", message, fix, self._remounting(found, lacking))
        return passed(actual)

    def at_boot(self) -> Verdict:
        entry, wanted = self.entry, self._wanted_entry
        if entry is None:
            units = (file.path.rpartition("/")[2] for file in self.facts.files(_WANTED_UNITS, probe.stat_all))
            by_init = self.path in _MOUNTED_BY_INIT and not self.spec.options
            if by_init or self.automounted or _unit_name(self.path) in units:
                return passed("mounted at boot")
            message = f"{_FSTAB} has no line for {self.path}"
        elif self._other_file_system(entry):
            message = f"{_FSTAB} has {entry.source} {entry.type} for it"
        elif "noauto" in entry.options and "x-systemd.automount" not in entry.options:
            message = f"{_FSTAB} has it as noauto"
            wanted = wanted and wanted._replace(options=mount_options.merged(wanted.options, ("auto",)))
        elif lacking := mount_options.lacking(self.spec.options, entry.options):
            message = f"{_FSTAB} lacks {','.join(lacking)} for it"
        else:
            return passed("mounted at boot")
        # A wrong line can stop the boot, so it is written only for what is, or is about to be, mounted so.
        if wanted is None or ((found := self.mount) and self._other_file_system(found)):
            return failed("not so after the next boot", message, f"put it in {_FSTAB}")
        edit = Edit(_FSTAB, lambda text: mount_options.put_fstab_entry(text, wanted))
        return failed("not so after the next boot", message, f"put it in {_FSTAB}", Remedy((edit,)))

    def judge(self) -> Verdict:
        saved = [at_next_boot(self.node, attempt(self.at_boot))] if self.spec.at_boot else []
        return worst(attempt(self.now), *saved)

    def responds(self) -> Verdict:
        fix = "see its server and dmesg; drain the node if jobs need it"
        answer = self.facts.answers.get(self.usage, {})
        # A shorter wait, cut by --timeout, proves nothing.
        if answer.get("error") == "timeout" and f" {self.spec.timeout:.0f} s" in answer["detail"]:
            return failed("hung", f"{self.path} gave no answer in {self.spec.timeout:g} s", fix)
        if (output := self.facts.output(self.usage)) and _DEAD.search(output.stderr):
            return failed("broken", output.complaint, fix)
        if not self.mount:
            return Verdict(Status.SKIP, message="it is not mounted")
        self.facts.stdout(self.usage)
        return passed("answers")

    def free(self, wanted: Room) -> Verdict:
        if not self.mount:
            return Verdict(Status.SKIP, message="it is not mounted")
        if not (numbers := re.fullmatch(r"([0-9]+) ([0-9]+) ([0-9]+)\n", self.facts.stdout(self.usage))):
            raise FormatError(f"stat gave no sizes for {self.path}")
        block, total, free = map(int, numbers.groups())
        percent = 100 * free / total if total else 0
        actual = f"{_human(free * block)} ({percent:.0f}%)"
        if free * block >= wanted.size and percent >= wanted.percent:
            return passed(actual)
        return failed(actual, f"{self.path} is short of space", "delete what is not needed, or enlarge it")


def _short_form(written: Any) -> Any:
    if isinstance(written, str) and written.lower() not in ("mounted", "present"):
        raise ValueError(f"expected `mounted` or a map, not '{written}'")
    return {} if isinstance(written, str) else written


def _mount_point(path: Any, validate: Any) -> Any:
    return "/" if path == "/" else validate(path)


class Mounts(Kind[dict[str, MountSpec]]):
    key = "mounts"
    schema = dict[
        Annotated[AbsolutePath, WrapValidator(_mount_point)], Annotated[MountSpec, BeforeValidator(_short_form)]
    ]

    def collect(self, spec: dict[str, MountSpec], node: Node) -> Rounds:
        points = [_Point(path, wanted, node) for path, wanted in spec.items()]
        yield [probe.read(_FSTAB), probe.stat_all(_WANTED_UNITS), *(point.usage for point in points)]
        yield [probe.value(_TABLE_AGAIN) for point in points if point.automounted]
        named = [point for point in points if point.spec.source]
        sources = (each.source for point in named for each in (point.spec, point.mount, point.entry) if each)
        yield [probe.stat(device) for source in sources if (device := _device(source or ""))]

    def judge(self, spec: dict[str, MountSpec], node: Node) -> Iterator[Finding]:
        for path, wanted in spec.items():
            point = _Point(path, wanted, node)
            yield Finding(f"mounts.{path}", str(wanted), point.judge())
            yield Finding(f"mounts.{path}.responds", "answers", attempt(point.responds))
            if room := wanted.min_free:
                yield Finding(f"mounts.{path}.free", f"at least {room.written}", attempt(point.free, room))
