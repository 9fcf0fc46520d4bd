"""Replacing a file all at once."""

import contextlib
import errno
import os
import shutil
import stat
import sys
import time
from pathlib import Path

from fusedmlp._errors import ArgumentError

_PAUSES = (0.01, 0.03, 0.1, 0.3, 1.0)  # seconds, between attempts to replace a file that is in use


def write(path: str, content: bytes) -> None:
    """Leave `path` with all of `content` or as it was, even after a kill or a power cut.

    In other ways this acts as `open` would: it follows a link, and heeds and keeps the file's permissions. On
    Windows the file takes its folder's access control list instead.
    """
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name[:32]}.{os.urandom(6).hex()}.tmp")
    try:
        old = _existing(target)
        # Nobody else may open it until it has the old file's permissions.
        mode = 0o666 if old is None else 0o600
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old is not None and os.name == "posix":
                _inherit(temporary, target, old)
            file.write(content)
            file.flush()
            _sync(file.fileno())
        _replace(temporary, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            temporary.unlink()
        if isinstance(error, OSError):  # The user has never heard of the temporary file.
            raise OSError(error.errno, error.strerror, path) from None
        raise
    # This makes the new name last. Some systems cannot do it, and either file is whole without it.
    with contextlib.suppress(OSError):
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            _sync(folder)
        finally:
            os.close(folder)


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # There fsync leaves the data in the drive's own cache.
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):  # A network share may not offer it.
                raise


def _replace(new: Path, target: Path) -> None:
    """Windows refuses while either file is open, as it is for a moment in a reader or a virus scanner."""
    for pause in _PAUSES if sys.platform == "win32" else ():
        try:
            return os.replace(new, target)
        except PermissionError:
            time.sleep(pause)
    os.replace(new, target)


def _existing(target: Path) -> os.stat_result | None:
    try:
        status = target.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise ArgumentError(f"path must name a regular file, but {str(target)!r} is a folder, a device or a pipe.")
    if not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    return status


def _inherit(new: Path, target: Path, old: os.stat_result) -> None:
    """Copy who may use the file, as far as this user and this file system allow. Failing that, it stays private."""
    with contextlib.suppress(OSError):
        os.chown(new, -1, old.st_gid)  # Without the old group, the old permissions would let others in.
        shutil.copystat(target, new)  # with any access control list
        os.chown(new, old.st_uid, -1)
