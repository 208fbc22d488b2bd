"""Kernel modules: loaded or kept out, and their parameters, now and after the next boot."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from nodeproof import probe
from nodeproof.facts import NoEvidence
from nodeproof.formats import modprobe
from nodeproof.formats.modprobe import Directive, canonical
from nodeproof.probe import Probe
from nodeproof.resources import next_boot
from nodeproof.resources.descriptions import described_in
from nodeproof.resources.drop_ins import winning_drop_in
from nodeproof.resources.image import at_next_boot, is_stateless
from nodeproof.resources.kind import Kind, Node, Rounds
from nodeproof.resources.remedy import Command, Edit, Phase, Reboot, Remedy, SetValue
from nodeproof.resources.schema import BadKey, Line, Schema, one_of
from nodeproof.resources.verdict import Finding, Verdict, attempt, failed, passed, worst
from nodeproof.results import Status

_COMMAND_LINE = "/proc/cmdline"
_RDMA_LIST = "/etc/rdma/modules/rdma.conf"
_RDMA_DEVICES = "/sys/class/infiniband/*"
_NVIDIA_PARAMETERS = "/proc/driver/nvidia/params"
_BOUND_BY_HAND = ("vfio_pci", "pci_stub", "uio_pci_generic", "igb_uio")
_FLAGS = {"y": "1", "yes": "1", "true": "1", "on": "1", "n": "0", "no": "0", "false": "0", "off": "0"}
_INITRAMFS_AGES = probe.run("find", "/boot", "-maxdepth", "1", "-name", "init*", "-printf", "%f %T@\\n")
_OWN_FILES_AGE = probe.run("find", "/etc/modprobe.d", "-name", "*nodeproof.conf", "-printf", "%T@\\n")


def _by_canonical_name(written: dict[str, Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, value in written.items():
        if not re.fullmatch(r"\w[\w-]*", name, re.ASCII):
            raise BadKey(name, f"'{name}' is not a name; it may have letters, digits, - and _")
        if canonical(name) in named:
            raise BadKey(name, f"{canonical(name)} is given twice; - and _ are the same")
        named[canonical(name)] = value
    return named


def _parameter_value(value: str) -> str:
    # Where modprobe.d has `install NAME ... $CMDLINE_OPTS`, a shell reads the parameters.
    if not value or re.search(r'["\\$`]', value):
        raise ValueError('must not be empty, or hold ", \\, $ or `')
    return value


class ModuleSpec(Schema):
    state: Annotated[str, one_of("loaded", "absent", present="loaded", blacklisted="absent")] = "loaded"
    """`loaded` or `absent` (also spelled `blacklisted`), both now and after the next boot."""
    parameters: Annotated[
        dict[str, Annotated[Line, AfterValidator(_parameter_value)]], AfterValidator(_by_canonical_name)
    ] = {}
    """Values by name; `Y`, `true` and `1` are equal. One that cannot be changed in the loaded module takes a reboot."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.state == "absent" and self.parameters:
            raise ValueError("a module that is absent cannot have parameters")
        return self


def _pci_devices(name: str) -> str:
    return f"/sys/module/{name}/drivers/pci:*/*:*:*"


def _lookup(name: str) -> Probe:
    return probe.run("modprobe", "--ignore-install", "--show-depends", name)


def probes(names: Iterable[str]) -> list[Probe]:
    """All that `judge_loaded` needs, in one round."""
    queries = [
        probe.read_all(f"{root}/{d}/*.conf") for root in modprobe.ROOTS for d in ("modprobe.d", "modules-load.d")
    ]
    queries += [probe.value(_COMMAND_LINE), probe.read(_RDMA_LIST), probe.stat_all(_RDMA_DEVICES), _INITRAMFS_AGES]
    for name in map(canonical, names):
        queries += [probe.stat(f"/sys/module/{name}"), probe.value(f"/sys/module/{name}/initstate")]
        queries += [probe.stat_all(_pci_devices(name)), _lookup(name)]
    return queries


class _Module:
    def __init__(self, name: str, node: Node) -> None:
        self.name, self.node, self.facts = canonical(name), node, node.facts
        self.directory = f"/sys/module/{self.name}"

    @property
    def built_in(self) -> bool:
        """One with neither parameters nor a version is missing from /sys/module."""
        if self.facts.file(self.directory, probe.stat):
            return self.facts.value(f"{self.directory}/initstate") is None
        output = self.facts.output(_lookup(self.name))
        return output is not None and output.stdout.startswith("builtin ")

    @property
    def state(self) -> str:
        """live, coming, going, or nothing."""
        return self.facts.value(f"{self.directory}/initstate") or ""

    @property
    def drives_hardware(self) -> bool:
        return bool(self.facts.files(_pci_devices(self.name), probe.stat_all))

    def _read(self, directory: str, parse: Callable[[str, str], Iterable[Directive]]) -> list[Directive]:
        texts = {f.path: f.text for root in modprobe.ROOTS for f in self.facts.files(f"{root}/{directory}/*.conf")}
        found = (directive for path in modprobe.reading_order(texts) for directive in parse(texts[path], path))
        return [directive for directive in found if directive.module == self.name]

    @property
    def directives(self) -> list[Directive]:
        return self._read("modprobe.d", modprobe.parse)

    def boot_argument(self, *keys: str) -> str | None:
        """The argument of the running kernel that lists this module."""
        for word in (self.facts.value(_COMMAND_LINE) or "").split():
            key, _, names = canonical(word).partition("=")
            if key in keys and self.name in names.split(","):
                return word
        return None

    @property
    def barred_by_argument(self) -> str | None:
        return self.boot_argument("modprobe.blacklist", "module_blacklist")

    @property
    def loader(self) -> str | None:
        """What loads it at boot, unless something forbids it."""
        if listed := self._read("modules-load.d", modprobe.parse_load_list):
            return listed[0].place
        if (rdma := self.facts.file(_RDMA_LIST)) and self.facts.files(_RDMA_DEVICES, probe.stat_all):
            for directive in modprobe.parse_load_list(rdma.text, rdma.path):
                if directive.module == self.name:
                    return directive.place
        if self.drives_hardware and self.name not in _BOUND_BY_HAND:
            return "udev, for its PCI device"
        return self.boot_argument("modules_load", "rd.modules_load")

    @property
    def _initramfs(self) -> re.Match[str] | None:
        """The running kernel's: its name, and when it was built."""
        kernel, output = re.escape(self.facts.identity["kernel"]), self.facts.output(_INITRAMFS_AGES)
        pattern = rf"^(initrd\.img-{kernel}|initramfs-{kernel}\.img) (\S+)"
        return re.search(pattern, output.stdout, re.MULTILINE) if output and not is_stateless(self.node) else None

    def initramfs_refresh(self) -> tuple[Command, ...]:
        """The initramfs has its own copy of modprobe.d, and loads drivers before the root is mounted."""
        if not (initramfs := self._initramfs):
            return ()
        argv: tuple[str, ...] = ("dracut", "--force", "--regenerate-all")
        if initramfs[1].startswith("initrd"):
            argv = ("update-initramfs", "-u", "-k", "all")
        return (Command(argv, phase=Phase.RELOAD, timeout=1200, undo=argv),)

    def saved_in(self, directive: Directive, actual: str) -> Verdict:
        """Another's file may be newer than the initramfs and not matter to it; ours is so only if apply was cut off."""
        if _is_ours(directive) and (initramfs := self._initramfs):
            built, refresh = float(initramfs[2]), self.initramfs_refresh()
            if any(float(written) > built for written in self.facts.stdout(_OWN_FILES_AGE).split()):
                message = f"the initramfs is older than {directive.file}, and the next boot goes by it"
                return failed("not in the initramfs", message, " ".join(refresh[0].argv), Remedy(refresh))
        return passed(actual, f"set by {directive.place}")


def _is_ours(directive: Directive) -> bool:
    return directive.file.endswith("nodeproof.conf")


def _without(directive: Directive) -> Edit:
    def change(text: str) -> str:
        same = [(directive.verb, directive.module)]
        lines = re.findall(r"(?:.*\\\n)*.*\n?", text)  # with their continuations
        return "".join(line for line in lines if [directive[:2] for directive in modprobe.parse(line)] != same)

    return Edit(directive.file, change)


def _assignment(name: str, value: str) -> str:
    return f'{name}="{value}"' if re.search(r"[^\w@%+=:,./-]", value) else f"{name}={value}"


def judge_loaded(name: str, node: Node) -> Verdict:
    """Whether the module is loaded, now and after the next boot."""
    return attempt(_judge_loaded, _Module(name, node))


def _judge_loaded(module: _Module) -> Verdict:
    name = module.name
    if module.built_in:
        return passed("built in")
    bans = [directive for directive in module.directives if directive.forbids]
    if ban := module.barred_by_argument or next((ban.place for ban in bans if not _is_ours(ban)), None):
        when = "at the next boot" if module.state == "live" else "at boot"
        barred = failed("blacklisted", f"{ban} keeps {name} from loading {when}", f"remove {ban}")
        return at_next_boot(module.node, barred) if module.state == "live" else barred
    now = passed("loaded")
    if module.state and module.state != "live":
        return failed(module.state, f"{name} is stuck half loaded ({module.state})", "see dmesg, and reboot")
    if not module.state:
        if (lookup := module.facts.output(_lookup(name))) is None:
            return failed("not loaded", f"{name} is not loaded, and there is no modprobe", "install kmod")
        if lookup.status:
            message = f"{name} is not loaded, and kernel {module.facts.identity['kernel']} has no such module"
            return failed("not installed", message, "correct its name, or install the package that has it")
        # Modules load before files are written, so what the files will say is given here.
        wanted = module.node.role.specs.get("modules", {}).get(name, ModuleSpec())
        parameters = (_assignment(key, _for_kernel(value)) for key, value in wanted.parameters.items())
        argv = ("modprobe", *(["--ignore-install"] if bans else []), name, *parameters)
        load = Command(argv, phase=Phase.MODULES, undo=("modprobe", "--remove", name))
        now = failed("not loaded", f"{name} is not loaded", f"modprobe {name}", Remedy((load,)))
    return worst(now, at_next_boot(module.node, _loaded_at_boot(module, bans)))


def _loaded_at_boot(module: _Module, own_bans: list[Directive]) -> Verdict:
    name, loader = module.name, module.loader
    if loader and not own_bans:
        return passed("loaded", f"loaded at boot by {loader}")
    listing = winning_drop_in("/etc/modules-load.d", None, lambda line: line.strip() == name, name)
    message = f"{own_bans[0].place} blacklists it" if own_bans else "nothing loads it at the next boot"
    remedy = Remedy((listing, *map(_without, own_bans), *(module.initramfs_refresh() if own_bans else ())))
    return failed("not loaded after the next boot", message, f"list it in {listing.path}", remedy)


def _next_kernel(spec: dict[str, ModuleSpec]) -> Probe:
    return probe.script("next_kernel", *sorted(name for name, wanted in spec.items() if wanted.state == "loaded"))


def _in_next_kernel(module: _Module, query: Probe) -> Verdict:
    def explain(release: str) -> tuple[str, str]:
        fix = f"before any reboot, install it for kernel {release}, or make the running kernel the default"
        return f"kernel {release} has no {module.name} module", fix

    kernel = module.facts.json(query)
    lacking = kernel["lost"].get(module.name, [])
    if lacking or not kernel["releases"]:
        return next_boot.against(module.node, kernel, lacking, explain)
    return passed("")


def _judge_kept(module: _Module, query: Probe) -> Verdict:
    """Whether it is loaded, now and by the kernel that boots next."""
    loaded, kept = _judge_loaded(module), attempt(_in_next_kernel, module, query)
    return loaded if kept.status is Status.PASS else worst(loaded, at_next_boot(module.node, kept))


def _judge_absent(module: _Module) -> Verdict:
    if module.built_in:
        return failed("built in", f"{module.name} is part of the kernel", "boot a kernel that lacks it")
    return worst(_absent_now(module), at_next_boot(module.node, attempt(_absent_at_boot, module)))


def _absent_now(module: _Module) -> Verdict:
    name = module.name
    if not module.state:
        return passed("absent")
    # A network card's driver has no users even while it carries this very connection.
    if module.drives_hardware or module.facts.value(f"{module.directory}/refcnt") != "0":
        return failed("loaded", f"{name} is loaded and in use", "reboot", _reboot(module))
    unload = Command(("rmmod", name), phase=Phase.MODULES, undo=("modprobe", name))
    remedy = Remedy((unload,), f"Whatever {name} provides goes away.", "restart", cuts_access=True)
    return failed("loaded", f"{name} is loaded", f"rmmod {name}", remedy)


def _reboot(module: _Module) -> Remedy | None:
    """A stateless node would come back without the files."""
    return None if is_stateless(module.node) else Remedy((Reboot(),), disruption="reboot")


def _absent_at_boot(module: _Module) -> Verdict:
    name = module.name
    if argument := module.barred_by_argument:
        return passed("absent", f"kept out by {argument}")
    if ban := next((directive for directive in module.directives if directive.forbids), None):
        return module.saved_in(ban, "absent")
    # `blacklist` alone still lets it in as another module's dependency.
    edits = [
        winning_drop_in("/etc/modprobe.d", None, f"{line}\n".__eq__, line)
        for line in (f"blacklist {name}", f"install {name} /bin/false")
    ]
    remedy = Remedy((*edits, *module.initramfs_refresh()))
    message = "nothing keeps it from loading at the next boot"
    return failed("not blacklisted", message, f"blacklist it in {edits[0].path}", remedy)


def _same(one: str, other: str) -> bool:
    def plain(value: str) -> int | str:
        try:
            return int(_FLAGS.get(value.lower(), value), 0)
        except ValueError:
            return value

    return plain(one) == plain(other)


def _parameter_now(module: _Module, key: str, wanted: str) -> Verdict:
    if not module.state and not module.built_in:
        return failed("not loaded", f"{module.name} is not loaded", f"load {module.name}", _load_remedy(module))
    path = f"{module.directory}/parameters/{key}"
    file, running = module.facts.file(path, probe.stat), module.facts.value(path)
    if running is None and module.name == "nvidia":
        listing = module.facts.value(_NVIDIA_PARAMETERS) or ""
        shown = re.search(rf"^{key.removeprefix('NVreg_')}: *(.*)", listing, re.MULTILINE)
        running = shown[1].strip('"') if shown else None
    if running is None:
        raise NoEvidence(f"{module.name} does not show a parameter {key}", f"compare with `modinfo -p {module.name}`")
    if _same(running, wanted):
        return passed(running)
    message = f"the loaded module has {running}"
    if file and file.mode & 0o200:
        change = Remedy((SetValue(path, running, _for_kernel(wanted)),))
        return failed(running, message, f"write {wanted} to {path}", change)
    return failed(running, message, "reboot", None if module.built_in else _reboot(module))


def _load_remedy(module: _Module) -> Remedy:
    steps = _judge_loaded(module).remedy.steps
    return Remedy(tuple(step for step in steps if isinstance(step, Command)))


def _for_kernel(value: str) -> str:
    """An integer parameter refuses `true`."""
    return _FLAGS[value.lower()] if value.lower() in ("true", "false") else value


def _parameter_at_boot(module: _Module, key: str, wanted: str) -> Verdict:
    setting = _assignment(key, _for_kernel(wanted))
    words = (word.partition("=") for word in (module.facts.value(_COMMAND_LINE) or "").split())
    argument = {canonical(name): value for name, _, value in words}.get(f"{module.name}.{key}")
    if argument is not None and _same(argument, wanted):
        return passed(wanted, "set by a boot argument")
    if argument is not None or module.built_in:
        message = f"a boot argument sets {argument}" if argument else "a built-in module takes only boot arguments"
        actual = f"{argument or 'not set'} after the next boot"
        return failed(actual, message, f"put {module.name}.{setting} in kernel.arguments")
    winner = next((directive for directive in reversed(module.directives) if key in directive.parameters), None)
    if winner and _same(winner.parameters[key], wanted):
        return module.saved_in(winner, wanted)

    def sets_it(line: str) -> bool:
        return any(
            directive.module == module.name and key in directive.parameters for directive in modprobe.parse(line)
        )

    line = f"options {module.name} {setting}"
    edit = winning_drop_in("/etc/modprobe.d", winner.file if winner else None, sets_it, line)
    actual = f"{winner.parameters[key] if winner else 'not set'} after the next boot"
    message = f"{winner.place} sets {winner.parameters[key]}" if winner else "no file sets it at the next boot"
    return failed(actual, message, f"set it in {edit.path}", Remedy((edit, *module.initramfs_refresh())))


def _judge_parameter(module: _Module, key: str, wanted: str) -> Verdict:
    now, saved = (attempt(view, module, key, wanted) for view in (_parameter_now, _parameter_at_boot))
    if saved.fix and not saved.remedy and now.remedy.disruption == "reboot":
        now = replace(now, remedy=Remedy())  # it would come back the same
    return worst(now, at_next_boot(module.node, saved))


def _short_form(written: Any) -> Any:
    return written if isinstance(written, dict) else {"state": written}


class Modules(Kind[dict[str, ModuleSpec]]):
    """Kernel modules and their parameters, now and at the next boot."""

    key = "modules"
    check_descriptions = described_in(__file__, "modules.yml")
    schema = Annotated[
        dict[str, Annotated[ModuleSpec, BeforeValidator(_short_form)]], AfterValidator(_by_canonical_name)
    ]

    def collect(self, spec: dict[str, ModuleSpec], node: Node) -> Rounds:
        queries = probes(spec)
        if any(wanted.state == "loaded" for wanted in spec.values()):
            queries.append(_next_kernel(spec))
        for name, wanted in spec.items():
            paths = [f"/sys/module/{name}/parameters/{key}" for key in wanted.parameters]
            queries += [*map(probe.value, paths), *map(probe.stat, paths)]
            queries += [probe.value(_NVIDIA_PARAMETERS)] if name == "nvidia" and paths else []
            queries += [probe.value(f"/sys/module/{name}/refcnt")] if wanted.state == "absent" else []
            queries += [_OWN_FILES_AGE] if paths or wanted.state == "absent" else []
        yield queries

    def judge(self, spec: dict[str, ModuleSpec], node: Node) -> Iterator[Finding]:
        for name, wanted in spec.items():
            module = _Module(name, node)
            if wanted.state == "loaded":
                verdict = attempt(_judge_kept, module, _next_kernel(spec))
            else:
                verdict = attempt(_judge_absent, module)
            yield Finding(f"modules.{name}", wanted.state, verdict)
            for key, value in wanted.parameters.items():
                yield Finding(f"modules.{name}.{key}", value, attempt(_judge_parameter, module, key, value))
