"""A job script, read but never run: what is wrong with its text, and what it asks of the cluster."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nodeproof.errors import InputError, Where
from nodeproof.formats import lookalikes

_LARGEST = 4 << 20
_SHORT_OPTIONS = {
    "A": "account", "C": "constraint", "G": "gpus", "J": "job-name", "N": "nodes", "a": "array",
    "c": "cpus-per-task", "e": "error", "n": "ntasks", "o": "output", "p": "partition", "q": "qos",
    "t": "time", "w": "nodelist", "x": "exclude",
}  # fmt: skip
_TYPOGRAPHIC_DASH = re.compile(r"(?<!\S)-?[\u2010-\u2015\u2212]+-?[A-Za-z]")
_QUOTED_OR_COMMENT = re.compile(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*+"|(?<!\S)#[^\n]*""", re.DOTALL)
_HERE_DOCUMENT = re.compile(r"(?<!<)<<-? *['\"\\]?([A-Za-z_]\w*)")
_ASSIGNMENT = re.compile(r"""(?<![\w$-])([A-Za-z_]\w*+)=((?:"[^"]*"|'[^']*'|[^\s;"'])*+)""")
_VARIABLE = re.compile(r"\$\{(\w+)(?::?-([^{}]{0,200}))?\}|\$(\w+)")
_PORTS = re.compile(
    r"(?:\b(?:\w{0,40}_)?(?:PORT|port)=|--(?:[\w-]{0,40}[_-])?port[= ]+"
    r"|(?:--(?:rdzv[_-]endpoint|address|coordinator[_-]address)[= ]+|NCCL_COMM_ID=|tcp://)[^\s:]{1,200}:)"
    r"[\"']?(\d{2,5})\b"
)


class Problem(NamedTuple):
    kind: str
    line: int
    text: str
    message: str
    fix: str


class Setting(NamedTuple):
    value: str
    line: int


@dataclass
class Requests:
    """None where the script does not say, or says it in a way that cannot be read."""

    partitions: list[str] = field(default_factory=list)
    nodes: int | None = None
    """The least that it accepts."""
    most_nodes: int | None = None
    tasks: int | None = None
    tasks_per_node: int | None = None
    cpus_per_task: int | None = None
    gpus: int | None = None
    gpus_per_node: int | None = None
    gpus_per_task: int | None = None
    gpu_type: str | None = None
    memory_mb: int | None = None
    """For each node; 0 is all of it."""
    memory_per_cpu_mb: int | None = None
    memory_per_gpu_mb: int | None = None
    minutes: int | None = None
    exclusive: bool = False


@dataclass
class JobScript:
    file: str
    options: dict[str, Setting] = field(default_factory=dict)
    """The #SBATCH options that sbatch will obey, by long name."""
    requests: Requests = field(default_factory=Requests)
    settings: dict[str, Setting] = field(default_factory=dict)
    """NCCL_* variables whose last value is known without running anything."""
    ports: dict[int, int] = field(default_factory=dict)
    """Each fixed port, with the line that first names it."""
    problems: list[Problem] = field(default_factory=list)
    lines: list[str] = field(default_factory=list, repr=False)

    def problem(self, kind: str, line: int, message: str, fix: str) -> Problem:
        return Problem(kind, line, self.lines[line - 1].strip(), message, fix)


def _count(text: str) -> int | None:
    return int(found[1]) if (found := re.fullmatch(r"([0-9]{1,9})(?:-[0-9]+)?", text)) else None


def _megabytes(text: str) -> int | None:
    if not (size := re.fullmatch(r"([0-9]{1,12})([KMGT]?)B?", text.upper())):
        return None
    return -(-(int(size[1]) << 10 * "KMGT".index(size[2] or "M")) // 1024)


def minutes_of(text: str) -> int | None:
    if not (time := re.fullmatch(r"(?:([0-9]{1,6})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text)):
        return None
    parts = [int(part) for part in time[2].split(":")]
    hours, minutes, seconds = [*([] if time[1] or len(parts) == 3 else [0]), *parts, 0, 0][:3]
    return (int(time[1] or 0) * 24 + hours) * 60 + minutes + -(-seconds // 60)


def _requests(options: dict[str, Setting]) -> Requests:
    def given(name: str) -> str:
        return options[name].value if name in options else ""

    gres = next((item for item in given("gres").split(",") if item.partition(":")[0] == "gpu"), None)
    if gres is not None and _count(gres.rpartition(":")[2]) is None:
        gres += ":1"
    per_node = given("gpus-per-node") or (gres or "").removeprefix("gpu:")
    gpus = [text.rpartition(":") for text in (given("gpus"), per_node, given("gpus-per-task"))]
    return Requests(
        partitions=list(filter(None, given("partition").split(","))),
        nodes=_count(given("nodes")),
        most_nodes=_count(given("nodes").rpartition("-")[2]),
        tasks=_count(given("ntasks")),
        tasks_per_node=_count(given("ntasks-per-node") or given("tasks-per-node")),
        cpus_per_task=_count(given("cpus-per-task")),
        gpus=_count(gpus[0][2]),
        gpus_per_node=_count(gpus[1][2]),
        gpus_per_task=_count(gpus[2][2]),
        gpu_type=next((kind for kind, _, _ in gpus if kind), None),
        memory_mb=_megabytes(given("mem")),
        memory_per_cpu_mb=_megabytes(given("mem-per-cpu")),
        memory_per_gpu_mb=_megabytes(given("mem-per-gpu")),
        minutes=minutes_of(given("time")),
        exclusive="exclusive" in options and not given("exclusive"),
    )


def _options(words: list[str]) -> dict[str, str]:
    options, waiting = {}, None
    for word in words:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            options[name], waiting = value, None if equals else name
        elif word.startswith("-") and len(word) > 1:
            name = _SHORT_OPTIONS.get(word[1], word[1])
            options[name], waiting = word[2:], None if word[2:] else name
        elif waiting:
            options[waiting], waiting = word, None
    return options


def _without_here_documents(lines: list[str]) -> list[str]:
    """Their text is another program's: a script that submits scripts has #SBATCH lines of its own."""
    kept, end = [], None
    last_at = {line.strip(): number for number, line in enumerate(lines)}
    for number, line in enumerate(lines):
        kept.append("" if end else line)
        if end:
            end = None if line.strip() == end else end
        elif not line.lstrip().startswith("#") and (start := _HERE_DOCUMENT.search(line)):
            end = start[1] if last_at.get(start[1], 0) > number else None  # or it is a shift, as in $((1<<N))
    return kept


class _Reader:
    def __init__(self, file: str, text: str) -> None:
        self.script, self.text = JobScript(file), text
        self.lines = self.script.lines = text.removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
        self.variables: dict[str, str] = {}

    def _problem(self, kind: str, number: int, message: str, fix: str) -> None:
        self.script.problems.append(self.script.problem(kind, number, message, fix))

    def _check_file(self) -> None:
        if self.text.startswith("\ufeff"):
            self._problem("encoding", 1, "a byte order mark hides the #! line", "save it as UTF-8 without a BOM")
        if (at := self.text.find("\r\n")) >= 0:
            number = self.text.count("\n", 0, at) + 1
            self._problem("crlf", number, "lines end in CRLF, which sbatch refuses", "run dos2unix on it")

    def _check_typography(self, number: int, unquoted: str) -> None:
        if any(quote in unquoted for quote in lookalikes.QUOTES):
            self._problem("quotes", number, "typographic quotes do not quote anything", "retype them as \" or '")
        if _TYPOGRAPHIC_DASH.search(unquoted):
            self._problem("dash", number, "a typographic dash does not start an option", "retype it as - or --")
        if "\xa0" in unquoted:
            self._problem("space", number, "a no-break space does not separate words", "retype it as a plain space")

    def _read_directive(self, number: int, rest: str, first_command: int | None) -> None:
        if first_command:
            message = f"sbatch ignores #SBATCH lines after the first command, on line {first_command}"
            self._problem("late-sbatch", number, message, f"move it above line {first_command}")
            return
        self._check_typography(number, _QUOTED_OR_COMMENT.sub("", rest))
        try:
            words = shlex.split(rest, comments=True)
        except ValueError:
            self._problem("quotes", number, "a quote is not closed", "close it")
            return
        self.script.options |= {name: Setting(value, number) for name, value in _options(words).items()}

    def _expanded(self, text: str) -> str:
        return _VARIABLE.sub(lambda use: self.variables.get(use[1] or use[3], use[2] or use[0]), text)

    def _read_command(self, number: int, line: str) -> None:
        for name, written in _ASSIGNMENT.findall(line):
            value = re.sub("[\"']", "", self._expanded(written))
            self.variables.pop(name, None)
            self.script.settings.pop(name, None)
            if not re.search("[$`]", value) and len(value) < 1000:
                self.variables[name] = value
                if name.startswith("NCCL_"):
                    self.script.settings[name] = Setting(value, number)
        if line.lstrip().startswith("unset "):
            for name in line.split()[1:]:
                self.variables.pop(name, None)
                self.script.settings.pop(name, None)
        for port in map(int, _PORTS.findall(self._expanded(line))):
            if 0 < port < 65536:
                self.script.ports.setdefault(port, number)

    def read(self) -> JobScript:
        self._check_file()
        lines = _without_here_documents(self.lines)
        whole = "\n".join(lines)
        unquoted = _QUOTED_OR_COMMENT.sub(lambda part: "_" + "\n" * part[0].count("\n"), whole).split("\n")
        code = _QUOTED_OR_COMMENT.sub(lambda part: "" if part[0][0] == "#" else part[0], whole).split("\n")
        first_command = None
        for number, (line, bare, command) in enumerate(zip(lines, unquoted, code, strict=True), 1):
            if re.match(r"#SBATCH\s", line):
                self._read_directive(number, line.removeprefix("#SBATCH"), first_command)
            elif command.strip():
                first_command = first_command or number
                self._check_typography(number, bare)
                self._read_command(number, command)
        self.script.requests = _requests(self.script.options)
        return self.script


def parse_script(file: str, data: bytes) -> JobScript:
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return _Reader(file, "\ufeff" + data.decode("utf-16", "replace")).read()
    if b"\0" in data or not data.strip():
        raise InputError("is not a job script: it is empty, or not text", Where(file))
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")  # where word processors keep their quotes
    return _Reader(file, text).read()


def read_script(path: Path) -> JobScript:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", Where(str(path))) from None
    if len(data) > _LARGEST:
        raise InputError(f"is over {_LARGEST >> 20} MiB, too large for a job script", Where(str(path)))
    return parse_script(str(path), data)
