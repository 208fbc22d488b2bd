"""The files that a login passes through. Kinds mark their own commands."""

from fnmatch import fnmatchcase

_PATHS = """
    /etc/ssh/* */.ssh/* /etc/pam.d/* /etc/security/* /etc/sudoers* /etc/passwd /etc/shadow /etc/group /etc/nologin
    /etc/nsswitch.conf /etc/hosts.* /etc/profile* /etc/network/* /etc/netplan/* /etc/NetworkManager/*
    /etc/systemd/network/* /etc/sysconfig/network* /proc/sys/net/* /proc/sys/fs/nr_open /sys/class/net/*
    /etc/nftables* /etc/sysconfig/nftables* /etc/iptables/* /etc/sysconfig/ip*tables /etc/ufw/* /etc/firewalld/*
""".split()  # noqa: SIM905
# Only a complaint about the file counts, and not one about missing host keys, or a program that is not installed.
_UNLESS_IT_BLAMES_THE_FILE = """file=$1; shift
said=$("$@" "$file" 2>&1) || case $said in *"$file"*) echo "$said" >&2; exit 1; esac"""
_CHECKERS = {
    "/etc/ssh/sshd_config": ("sshd", "-t", "-f"),
    "/etc/ssh/sshd_config.d/*.conf": ("sshd", "-t", "-f"),
    "/etc/sudoers": ("visudo", "-c", "-f"),
    "/etc/sudoers.d/*": ("visudo", "-c", "-f"),
}


def passes_through(path: str) -> bool:
    return any(fnmatchcase(path, glob) for glob in _PATHS)


def validator_of(path: str) -> tuple[str, ...]:
    """A running sshd does not notice a broken file, so the timer would not either, and the next boot would."""
    checker = next((argv for glob, argv in _CHECKERS.items() if fnmatchcase(path, glob)), None)
    return ("sh", "-c", _UNLESS_IT_BLAMES_THE_FILE, "sh", "%s", *checker) if checker else ()
