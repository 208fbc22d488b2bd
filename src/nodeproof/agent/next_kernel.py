"""Which kernel boots next, and which of the running kernel's modules it lacks."""

import glob
import json
import os
import shutil
import subprocess
import sys
from typing import Any, Dict, List, Optional, Tuple

from . import boot_entries

MODULES = "/lib/modules"
_GRUB_DIRECTORIES = ("/boot/grub", "/boot/grub2")
_ENTRIES = "/boot/loader/entries"
_OTHER_LOADERS = (_ENTRIES, "/efi/loader", "/boot/efi/loader")


def output_of(*argv: str) -> Optional[str]:
    """What a command prints, or None if it fails."""
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    return None if done.returncode else done.stdout.decode(errors="replace")


def text_of(path: str) -> str:
    """A file's text, which is empty if it does not exist."""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return ""


def _installed() -> List[str]:
    """The releases that have both an image and modules, oldest first. Rescue images have no modules of their own."""
    images = ("/boot/vmlinuz-{}", "/boot/vmlinux-{}", "/boot/Image-{}", MODULES + "/{}/vmlinuz")
    releases = map(os.path.basename, glob.glob(MODULES + "/*"))
    bootable = [release for release in releases if any(os.path.exists(image.format(release)) for image in images)]
    return sorted(bootable, key=boot_entries.release_order)


def _entries() -> Dict[str, str]:
    names = os.listdir(_ENTRIES) if os.path.isdir(_ENTRIES) else []
    return {name[: -len(".conf")]: text_of(_ENTRIES + "/" + name) for name in names if name.endswith(".conf")}


def _grub_default() -> Optional[str]:
    """None if the node has no GRUB."""
    config, environment = "", ""
    for directory in _GRUB_DIRECTORIES:
        config = config or text_of(directory + "/grub.cfg")
        environment = environment or text_of(directory + "/grubenv")
    # grubby does not know of an entry that is chosen for one boot.
    if shutil.which("grubby") and not boot_entries.saved_variables(environment).get("next_entry"):
        return boot_entries.grubby_default(output_of("grubby", "--info=DEFAULT") or "")[0]
    for path in glob.glob("/boot/efi/EFI/*/grub.cfg"):  # where RHEL 8 keeps it on UEFI
        if not config and "blscfg" in text_of(path):
            config = text_of(path)
    return boot_entries.grub_default(config, environment, _entries())[0] if config else None


def _choose(running: str) -> Tuple[str, List[str], str]:
    installed = _installed()
    try:
        default = _grub_default()
    except (OSError, ValueError) as error:
        return "unsure", installed, str(error)
    if default:
        return "default", [default], ""
    if running in installed or (installed and any(map(os.path.exists, _OTHER_LOADERS))):
        return "newest", installed[-1:], ""
    return "outside", [running], ""


def find() -> Dict[str, Any]:
    """Say which kernels may boot next, as `releases`, and on what `basis`.

    The basis is `default` for GRUB's choice; `newest` under another boot loader; `outside` if the network or a host
    supplies the kernel; or `unsure`, with the `trouble` and every installed kernel, if GRUB cannot be read.
    """
    running = os.uname().release
    basis, releases, trouble = _choose(running)
    return {"running": running, "basis": basis, "releases": releases, "trouble": trouble}


def _has(release: str, name: str) -> bool:
    # Debian's packages rename NVIDIA's modules.
    for spelling in sorted({name, name.replace("nvidia", "nvidia_current")}):
        if output_of("modprobe", "--set-version", release, "--ignore-install", "--show-depends", spelling):
            return True
    return False


def lost_modules(kernel: Dict[str, Any], names: List[str]) -> Dict[str, List[str]]:
    """By module, the next kernels that lack it although the running one has it."""
    lost: Dict[str, List[str]] = {}
    if not shutil.which("modprobe"):
        return lost  # no kernel could load any
    for name in names:
        lacking = [
            release for release in kernel["releases"] if release != kernel["running"] and not _has(release, name)
        ]
        if lacking and _has(kernel["running"], name):
            lost[name] = lacking
    return lost


def main() -> None:
    """Takes the names of modules."""
    kernel = find()
    json.dump(dict(kernel, lost=lost_modules(kernel, sys.argv[1:])), sys.stdout, sort_keys=True)
