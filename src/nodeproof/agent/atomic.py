"""Replacing a file so that, whatever happens, it is wholly old or wholly new."""

import contextlib
import errno
import os
import stat
import tempfile
from typing import Callable, Optional

_ACL = "system.posix_acl_access"


def resolve(path: bytes) -> bytes:
    """Where a write to `path` lands. Refuses another user's symlink, which could aim root's write anywhere."""
    pending = path.split(b"/")
    resolved = b"/"
    links = 0
    while pending:
        candidate = os.path.normpath(os.path.join(resolved, pending.pop(0)))
        if not os.path.islink(candidate):
            resolved = candidate
            continue
        links += 1
        if links > 40:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        owner = os.lstat(candidate).st_uid
        if owner not in (0, os.geteuid()):
            raise ValueError("{} is a symlink that belongs to uid {}".format(os.fsdecode(candidate), owner))
        target = os.readlink(candidate)
        resolved = b"/" if target.startswith(b"/") else resolved
        pending = target.split(b"/") + pending
    return resolved


def sync_directory(directory: bytes) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _copy_attributes(source: bytes, descriptor: int) -> None:
    """Carry over ACLs and the SELinux label."""
    try:
        names = os.listxattr(source)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return
    if _ACL in os.listxattr(descriptor) and _ACL not in names:  # inherited from the directory; it would widen access
        os.removexattr(descriptor, _ACL)
    for name in names:
        if name not in ("security.capability", "security.ima", "security.evm"):  # these vouch for the old content
            os.setxattr(descriptor, name, os.getxattr(source, name))


def replace(
    path: bytes,
    content: bytes,
    mode: Optional[int] = None,
    uid: int = -1,
    gid: int = -1,
    validate: Optional[Callable[[bytes], None]] = None,
) -> None:
    """Write `path`, keeping whichever of its mode, owner and group is not given."""
    directory = os.path.dirname(path)
    descriptor, temporary = tempfile.mkstemp(prefix=b".nodeproof-", suffix=b"~", dir=directory)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            if os.path.exists(path):
                old = os.stat(path)
                mode = stat.S_IMODE(old.st_mode) if mode is None else mode
                uid, gid = old.st_uid if uid < 0 else uid, old.st_gid if gid < 0 else gid
                _copy_attributes(path, descriptor)
            os.fchown(descriptor, uid, gid)
            os.fchmod(descriptor, 0o644 if mode is None else mode)  # after chown, which clears setuid
            os.fsync(descriptor)
        if validate:
            validate(temporary)
        os.rename(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
    sync_directory(directory)
