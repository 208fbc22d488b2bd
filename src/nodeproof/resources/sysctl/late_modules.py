"""Parameters that come with a module. systemd-sysctl skips them unless the module is loaded before it runs."""

import posixpath
import re
from collections.abc import Iterable

from nodeproof import probe
from nodeproof.facts import Facts
from nodeproof.formats import modprobe
from nodeproof.probe import Probe
from nodeproof.resources.verdict import Verdict, passed, warned

_MODULES = {
    "net.netfilter.nf_conntrack_": "nf_conntrack",
    "net.nf_conntrack_max": "nf_conntrack",
    "net.bridge.": "br_netfilter",
    "net.ipv4.vs.": "ip_vs",
    "net.sctp.": "sctp",
    "net.rds.": "rds",
    "net.smc.": "smc",
    "net.mpls.": "mpls_router",
    "net.rdma_ucm.": "rdma_ucm",
    "net.iw_cm.": "iw_cm",
    "sunrpc.rdma_": "rpcrdma",
    "sunrpc.svc_rdma.": "rpcrdma",
    "sunrpc.": "sunrpc",
    "fs.nfs.nlm_": "lockd",
    "fs.nfs.nsm_": "lockd",
    "fs.nfs.": "nfs",
}
"""By the start of a key; the first that fits counts."""
_COMMAND_LINE = "/proc/cmdline"
_LISTS = [f"{root}/modules-load.d/*.conf" for root in modprobe.ROOTS]
_HOOK_DIRECTORIES = [f"{root}/{name}" for root in modprobe.ROOTS for name in ("udev/rules.d", "modprobe.d")]
_HOOKS = probe.run("grep", "-Rhs", "--include=*.rules", "--include=*.conf", "^[^#]*sysctl", *_HOOK_DIRECTORIES)
"""Rules that run sysctl again when a module appears."""


def module_of(key: str) -> str | None:
    return next((module for start, module in _MODULES.items() if key.startswith(start)), None)


def _state(module: str) -> str:
    """Only a module that can be loaded has this file."""
    return f"/sys/module/{module}/initstate"


def _holders(module: str) -> str:
    return f"/sys/module/{module}/holders/*"


def probes(keys: Iterable[str]) -> list[Probe]:
    queries = []
    for module in filter(None, map(module_of, keys)):
        queries += [probe.value(_state(module)), probe.stat_all(_holders(module))]
        queries += [probe.value(_COMMAND_LINE), _HOOKS, *map(probe.read_all, _LISTS)]
    return queries


def _loaded_early(facts: Facts) -> set[str]:
    texts = {file.path: file.text for pattern in _LISTS for file in facts.files(pattern)}
    names = {
        directive.module
        for path in modprobe.reading_order(texts)
        for directive in modprobe.parse_load_list(texts[path])
    }
    for listed in re.findall(
        r"(?<!\S)(?:rd\.)?modules_load=(\S+)", modprobe.canonical(facts.value(_COMMAND_LINE) or "")
    ):
        names.update(listed.split(","))
    return names


def judge(module: str, facts: Facts) -> Verdict:
    if facts.value(_state(module)) is None:
        return passed("")
    holders = {posixpath.basename(file.path) for file in facts.files(_holders(module), probe.stat_all)}
    hooks = facts.output(_HOOKS)
    if _loaded_early(facts) & {module, *holders} or (hooks and re.search(rf"\b{module}\b", hooks.stdout)):
        return passed("")
    message = f"it comes with the module {module}, which nothing loads before systemd-sysctl runs"
    return warned("may not be set after the next boot", message, f"add `modules: {{{module}: loaded}}` to the role")
