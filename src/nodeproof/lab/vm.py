"""What makes a node a virtual machine: QEMU's options, systemd's units, and the way in."""

import ipaddress
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from nodeproof.lab.host import LabError, as_root, require_tool
from nodeproof.lab.node_files import Files, plain, program, symlink

CONTROL = "control"
CONTROL_NETWORK = ipaddress.IPv4Network("10.250.0.0/16")
_QEMU = "qemu-system-x86_64"
_KVM = ["-accel", "kvm", "-cpu", "host"]
_UNITS = "/etc/systemd/system"

_CONTROL_SSHD = """\
HostKey /lab/control/host_key
AuthorizedKeysFile /lab/control/authorized_keys
PasswordAuthentication no
KbdInteractiveAuthentication no
StrictModes no
PidFile none
"""

_ONCE = "[Service]\nType=oneshot\nRemainAfterExit=yes\n"
_SERVICES = {
    "lab-control": """\
[Unit]
After=sys-subsystem-net-devices-control.device
Wants=sys-subsystem-net-devices-control.device
[Service]
ExecStart=unshare --net --mount /lab/control/start {control}
""",
    "lab-network": f"""\
[Unit]
After=sys-subsystem-net-devices-eth0.device sys-subsystem-net-devices-ib0.device network-pre.target
Wants=sys-subsystem-net-devices-eth0.device sys-subsystem-net-devices-ib0.device network.target
Before=network.target network-online.target
{_ONCE}ExecStart=ip -batch /lab/network
ExecStart=modprobe --all rdma_rxe ib_uverbs rdma_ucm
ExecStart=rdma link add rxe0 type rxe netdev ib0
""",
    "lab-hardware": f"[Unit]\nBefore=slurmd.service\n{_ONCE}ExecStart=/lab/hardware\n",
}

# An emulated CPU on a busy machine can miss systemd's usual 90 seconds.
_PATIENCE = "[Manager]\nDefaultTimeoutStartSec=600\nDefaultDeviceTimeoutSec=600\n"
_UNWANTED = (
    "apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer fstrim.timer getty.target ldconfig.service "
    "systemd-hwdb-update.service systemd-journal-catalog-update.service"
)


def require_qemu() -> None:
    if os.uname().machine != "x86_64":
        raise LabError("VM nodes need an x86-64 machine")
    require_tool(_QEMU, "qemu-system-x86")
    require_tool("mkfs.ext4", "e2fsprogs")
    if not os.path.exists("/dev/net/tun"):
        raise LabError("VM nodes need /dev/net/tun")


def accelerator(image: Path) -> list[str]:
    """KVM if it takes the kernel as far as looking for a disk. Nested, it may open and yet run nothing."""
    trial = [_QEMU, *_KVM, "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot", "-m", "256"]
    trial += ["-kernel", str(image / "vmlinuz"), "-append", "console=ttyS0 quiet panic=-1"]
    done = subprocess.run(as_root(["timeout", "5", *trial]), stdin=subprocess.DEVNULL, capture_output=True)
    return _KVM if b"Unable to mount root" in done.stdout else ["-accel", "tcg"]


def mac(address: str) -> str:
    return "52:54:" + ipaddress.IPv4Address(address).packed.hex(":")


def files(addresses: dict[str, str], daemons: Iterable[str]) -> Files:
    """`addresses` are by interface."""
    control = f"{addresses[CONTROL]}/{CONTROL_NETWORK.prefixlen}"
    texts = {f"{_UNITS}/{name}.service": unit.format(control=control) for name, unit in _SERVICES.items()}
    for interface, address in addresses.items():
        link = f"[Match]\nMACAddress={mac(address)}\n[Link]\nName={interface}\n"
        texts[f"/etc/systemd/network/10-{interface}.link"] = link
    texts |= {
        "/etc/fstab": "/dev/vda / ext4 defaults 0 0\n",
        "/etc/systemd/system.conf.d/lab.conf": _PATIENCE,
        "/etc/systemd/logind.conf.d/lab.conf": "[Login]\nRemoveIPC=no\n",
        "/etc/tmpfiles.d/slurm.conf": "d /run/slurm 755 slurm slurm\n",
        "/lab/control/sshd_config": _CONTROL_SSHD,
        "/lab/install": (
            "useradd --create-home --uid 1000 --shell /bin/bash --password '*' alice\n"
            "chown munge: /etc/munge/munge.key\n"
            "cp -p /etc/ssh/ssh_host_ed25519_key /lab/control/host_key\n"
            "cp /etc/ssh/authorized_keys /lab/control/\n"
            "ldconfig\n"
            f"systemctl --quiet mask {_UNWANTED}\n"
            f"systemctl --quiet add-wants multi-user.target {' '.join([*_SERVICES, *daemons])}\n"
        ),
    }
    return plain(texts) | {
        f"{_UNITS}/sysinit.target.wants/nftables.service": symlink("/lib/systemd/system/nftables.service"),
        "/lab/control/start": program("vm-control.sh"),
        "/lab/hardware": program("vm-hardware.sh"),
    }


def control_login(directory: Path, node: str, address: str, terminal: bool) -> list[str]:
    """An ssh command line, to be run in the lab's network namespace."""
    options = {
        "HostKeyAlias": node,
        "UserKnownHostsFile": f'"{directory}/known_hosts"',
        "IdentityFile": f'"{directory}/id_ed25519"',
        "IdentitiesOnly": "yes",
        "BatchMode": "yes",
        "KexAlgorithms": "curve25519-sha256",  # the default takes seconds on an emulated CPU
        "ConnectTimeout": 60,
        "ServerAliveInterval": 5,  # notices a reboot
        "ServerAliveCountMax": 60,
        "RequestTTY": "yes" if terminal else "no",
        "LogLevel": "error",
    }
    return ["ssh", "-F", "none", *(f"-o{name}={value}" for name, value in options.items()), f"root@{address}"]
