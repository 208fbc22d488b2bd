"""What the kinds that deal with units have in common."""

from nodeproof.resources.remedy import Command, Phase

RUNNING = "/run/systemd/system"
"""It exists only where systemd is the init."""
_DAEMON_RELOAD = ("systemctl", "daemon-reload")
RELOAD = Command(_DAEMON_RELOAD, phase=Phase.RELOAD, undo=_DAEMON_RELOAD)
