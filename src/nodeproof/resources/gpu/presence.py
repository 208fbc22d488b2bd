"""Whether the GPUs are all there, and are the right ones."""

import re

from nodeproof.facts import USE_SUDO, NoEvidence
from nodeproof.resources.gpu.module import OPEN_DRIVERS, held_by_another
from nodeproof.resources.gpu.view import GpuView
from nodeproof.resources.verdict import Verdict, failed, passed, warned
from nodeproof.results import Status

_RESEAT = "look for Xid 79 in dmesg; power-cycle the node, then reseat the GPU"
_LOST = re.compile(r"device handle|GPU is lost|fallen off", re.IGNORECASE)
# By the exit statuses in nvidia-smi's manual.
_ADVICE = {
    8: "power the node off, and attach the GPU's power cables",
    9: "the module is loaded, so see whether /dev/nvidiactl exists; `nvidia-modprobe -c 0` creates it",
    12: "install the package that has libnvidia-ml.so.1, in the loaded driver's version, and run ldconfig",
    13: "install nvidia-smi and libnvidia-ml.so.1 in the loaded driver's version",
}


def _require_root_to_miss(view: GpuView) -> None:
    """Device files that admit only a group hide GPUs from other logins, and that looks the same as a loss."""
    if not view.facts.is_root and any(gpu.address not in view.usable for gpu in view.on_bus):
        raise NoEvidence(f"this login can use {len(view.usable)} of the {len(view.on_bus)} GPUs on the bus", USE_SUDO)


def judge_count(wanted: int | None, view: GpuView) -> Verdict:
    if not view.driver:
        if wanted == 0:
            return passed(0)
        return failed("0 usable", "the NVIDIA driver is not loaded", "see gpu.driver")
    if view.failure:
        fix = _ADVICE.get(view.exit_status, "see gpu.xid and dmesg, then reboot")
        if "version mismatch" in view.failure:
            fix = "reboot, to load the installed driver"
        return failed("0 usable", f"nvidia-smi fails: {view.failure}", fix)
    found = len(view.usable)
    if found == wanted or (wanted is None and found):
        return passed(found, view.hidden_note)
    if wanted is not None and found > wanted:
        return failed(found, f"the node has {found} GPUs", "correct gpu.count in the role")
    if held := held_by_another(view):
        return failed(found, f"{found} GPUs are usable: {held[0]}", held[1])
    _require_root_to_miss(view)
    return failed(found, f"{found} GPUs are usable, of {len(view.on_bus)} on the PCI bus", _RESEAT)


def judge_bus(wanted: int | None, view: GpuView) -> Verdict:
    """Fails only for what points at the hardware: a driver that does not work is gpu.driver's to report."""
    found = len(view.on_bus)
    if wanted and found < wanted:
        addresses = ", ".join(gpu.address for gpu in view.on_bus) or "none"
        fix = f"{_RESEAT}; or, if the node was built with {found}, correct gpu.count"
        return failed(f"{found} on the bus", f"the PCI bus has {found} of {wanted} GPUs ({addresses})", fix)
    if lost := [remark for remark in view.remarks if _LOST.search(remark)]:
        return failed("a GPU is lost", f"nvidia-smi says: {lost[0]}", _RESEAT)
    if not (missing := [gpu for gpu in view.on_bus if gpu.address not in view.usable]):
        return passed(f"{found} on the bus", view.hidden_note)
    actual = f"{found - len(missing)} of {found} usable"
    message = "; ".join(f"GPU {gpu.address} (driver: {gpu.driver or 'none'}) is not in nvidia-smi" for gpu in missing)
    if len(view.usable) == wanted or all(gpu.driver in OPEN_DRIVERS for gpu in missing):
        held = held_by_another(view)
        otherwise = held[1] if held else "give it to nvidia"
        return warned(actual, message, f"if jobs are not to use it, bind it to pci-stub; else {otherwise}")
    _require_root_to_miss(view)
    return failed(actual, message, _RESEAT)


def judge_model(wanted: tuple[str, ...], view: GpuView) -> Verdict:
    models = {device.address: device.text("product_name") or "" for device in view.devices} | view.hidden
    if not models:
        raise NoEvidence("nvidia-smi lists no GPU", "see gpu.count")
    fits = re.compile(rf"(?<![a-z0-9])(?:{'|'.join(map(re.escape, wanted))})(?![a-z0-9])", re.IGNORECASE)
    actual = ", ".join(sorted(set(filter(None, models.values()))))
    if others := [f"GPU {address} is {model}" for address, model in models.items() if model and not fits.search(model)]:
        return failed(actual, "; ".join(others), "give the node the role for its GPUs, or correct gpu.model")
    if not all(models.values()):
        return Verdict(Status.UNKNOWN, actual, "the driver does not name every GPU")
    return passed(actual)
