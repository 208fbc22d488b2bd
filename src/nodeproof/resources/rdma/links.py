"""The state and MTU of a port's network interface, and a unit that repeats apply's changes to them at boot."""

import re

from nodeproof import probe
from nodeproof.formats import ip
from nodeproof.formats.lines import put_line
from nodeproof.formats.rdma_devices import Port
from nodeproof.resources import image
from nodeproof.resources.interfaces import ADDRESSES, interfaces_of, ssh_address
from nodeproof.resources.kind import Node
from nodeproof.resources.network.spec import NetworkSpec
from nodeproof.resources.remedy import OWN_FILE_HEADER, Command, Edit, Guard, Phase, Remedy
from nodeproof.resources.verdict import Verdict, failed, passed, worst

UNIT = "/etc/systemd/system/nodeproof-rdma-links.service"
# A file and not `systemctl enable`, so that rollback and `plan --export` cover it.
WANTED = "/etc/systemd/system/multi-user.target.d/nodeproof-rdma-links.conf"
PROBES = (ADDRESSES, probe.read(UNIT), probe.read(WANTED))

_UNIT_START = f"""{OWN_FILE_HEADER}[Unit]
Description=State and MTU of RDMA interfaces
Wants=network-online.target
After=network-online.target systemd-modules-load.service openibd.service
Before=slurmd.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStartPre=-/usr/bin/env udevadm settle --timeout=30
"""
_WANTED_TEXT = f"{OWN_FILE_HEADER}[Unit]\nWants=nodeproof-rdma-links.service\n"
_AT_BOOT = "A systemd unit repeats this at boot; a network manager that reconfigures the interface can still undo it."


def _interface(port: Port, node: Node) -> ip.Interface | None:
    """Not one whose name would need quoting in a unit."""
    found = (link for link in interfaces_of(node.facts) if link.name == port.interface)
    return next((link for link in found if re.fullmatch(r"[\w.-]+", link.name)), None)


def _line_start(name: str) -> str:
    return f"ExecStart=-/usr/bin/env ip link set dev {name} "


def _persist(name: str, setting: str) -> tuple[Edit, Edit]:
    start = _line_start(name)

    def same_setting(line: str) -> bool:
        return line.startswith(start) and line.startswith(f"{start}mtu ") == setting.startswith("mtu ")

    return (
        Edit(UNIT, lambda text: put_line(text or _UNIT_START, same_setting, start + setting)),
        Edit(WANTED, lambda text: _WANTED_TEXT),
    )


def _set(name: str, setting: str, before: str) -> tuple[Edit | Command, ...]:
    command = ("ip", "link", "set", "dev", name)
    return (*_persist(name, setting), Command((*command, *setting.split()), undo=(*command, *before.split())))


def _await_link(port: Port) -> Command:
    """A card takes seconds to train its link, and apply's last check must not come sooner. That check judges it."""
    script = 'for _ in $(seq 30); do grep -q ACTIVE "$0" && break; sleep 1; done'
    state = f"/sys/class/infiniband/{port.device.name}/ports/{port.number}/state"
    return Command(("sh", "-c", script, state), phase=Phase.RELOAD, undo=("true",), purpose="wait for the link")


def switch(port: Port, up: bool, node: Node) -> Remedy:
    """Empty where the interface is already so, or there is none."""
    link = _interface(port, node)
    if link is None or ("UP" in link.flags) == up:
        return Remedy()
    if up:
        steps = (*_set(link.name, "up", "down"), _await_link(port))
        return Remedy(steps, f"{link.name} comes up. {_AT_BOOT}", cuts_access=True)
    in_use = any(not address.is_link_local for address in link.addresses)
    guards = (Guard("lock-out", f"{link.name} has an address, and setting it down drops its routes"),) if in_use else ()
    effect = f"All traffic over {link.name} stops. {_AT_BOOT}"
    return Remedy(_set(link.name, "down", "up"), effect, "restart", guards, cuts_access=True)


def _mtu_remedy(port: Port, link: ip.Interface, mtu: int, node: Node) -> Remedy:
    guards = []
    if mtu > link.mtu and any(address.ip == ssh_address(node.facts) for address in link.addresses):
        # The login that confirms a change is all small packets.
        guards.append(Guard("lock-out", f"SSH uses {link.name}, and would stall if the switch drops {mtu} bytes"))
    rival = node.role.spec("network", NetworkSpec).interfaces.get(link.name)
    if rival and rival.mtu not in (None, mtu):
        guards.append(Guard(None, f"network.interfaces and rdma.devices disagree about the MTU of {link.name}"))
    effect = f"Traffic over {link.name} is interrupted, and its switch port must allow the new MTU. {_AT_BOOT}"
    steps = (
        *_set(link.name, f"mtu {mtu}", f"mtu {link.mtu}"),
        *([_await_link(port)] if port.state == "active" else []),
    )
    return Remedy(steps, effect, "restart", tuple(guards), cuts_access=True)


def judge_mtu(port: Port, mtu: int, must_be_up: bool, node: Node) -> Verdict:
    if (link := _interface(port, node)) is None:
        fix = "add ib_ipoib to rdma.modules" if port.layer == "infiniband" else "load the card's Ethernet driver"
        return failed("no interface", f"{port} has no network interface", fix)
    verdicts = [passed(link.mtu)]
    if link.mtu != mtu:
        fix, remedy = f"set the MTU of {link.name} to {mtu}", _mtu_remedy(port, link, mtu, node)
        verdicts.append(failed(link.mtu, f"{link.name} has MTU {link.mtu}", fix, remedy))
    if must_be_up and (remedy := switch(port, True, node)):
        verdicts.append(failed("down", f"{link.name} is set down", f"set {link.name} up", remedy))
    unit = node.facts.file(UNIT)
    saved = re.search(rf"^{re.escape(_line_start(link.name))}mtu ([0-9]+)$", unit.text if unit else "", re.MULTILINE)
    if saved and int(saved[1]) != mtu:
        message, remedy = f"{UNIT} sets MTU {saved[1]} at the next boot", Remedy(_persist(link.name, f"mtu {mtu}"))
        verdicts.append(image.at_next_boot(node, failed(saved[1], message, f"make it {mtu} there", remedy)))
    return worst(*verdicts)
