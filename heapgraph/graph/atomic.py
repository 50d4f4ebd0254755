"""Writes a file whole or not at all, and never for more readers than the file it replaces."""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]

PRIVATE_MODE = 0o600
MAX_STEM_BYTES = 100  # with the rest of a temporary's name, under eCryptfs's limit of 143
ACL = "system.posix_acl_access"


def temporary_beside(path: Path) -> Path:
    """Return an unused name in the same directory, so that a rename can finish the job."""
    stem = os.fsencode(path.name)[:MAX_STEM_BYTES].decode(sys.getfilesystemencoding(), "ignore")
    return path.with_name(f".{stem}.{os.urandom(6).hex()}.tmp")


def open_private(path: PathLike, flags: int) -> int:
    """Open a file, as an `opener` for `open`, so that only its owner can read a new one."""
    return os.open(path, flags, PRIVATE_MODE)


@contextmanager
def replacing(
    path: PathLike, temporary: Path | None = None, *, private: bool = False
) -> Iterator[BinaryIO]:
    """Yield a stream that replaces `path` when the block succeeds.

    Writing in place would lose the earlier file to a full disk, and kill any process that has it
    mapped. A `private` file is for its owner alone. Any other gets the permissions of the earlier
    file, or the umask's if there is none.
    """
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a directory")
    is_replacement = target.exists()
    if is_replacement and not target.is_file():
        raise OSError(f"cannot write {path}: it is not a regular file")
    temporary = temporary or temporary_beside(target)
    opener = open_private if private or is_replacement else None
    try:
        with open(temporary, "xb", opener=opener) as stream:
            yield stream
            stream.flush()
            if is_replacement and not private:
                _copy_permissions(target, stream.fileno())
            os.fsync(stream.fileno())
        os.replace(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            temporary.unlink()
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise


def _copy_permissions(earlier: Path, descriptor: int) -> None:
    """Give a private file the owner, group, ACL and mode of an earlier one, as far as is allowed.

    No step admits a reader whom the earlier file shuts out, so any step may be the last.
    """
    if sys.platform == "win32":
        return
    with suppress(OSError):  # the earlier file has gone, or the file system has no permissions
        status, acl = earlier.stat(), _read_acl(earlier)
        mode = stat.S_IMODE(status.st_mode) & 0o777
        if not _set_group(descriptor, status.st_gid):
            # Users move between "group" and "others", so both get only what both had.
            common = mode & (mode >> 3) & 0o7 if acl is None else 0
            mode, acl = mode & 0o700 | common << 3 | common, None
        _write_acl(descriptor, acl)
        os.fchmod(descriptor, mode)
        os.fchown(descriptor, status.st_uid, -1)  # only root may give a file away


def _set_group(descriptor: int, group: int) -> bool:
    """Try to change a file's group, and return whether it has that group now."""
    with suppress(OSError):  # this user is not a member
        os.fchown(descriptor, -1, group)
    return os.fstat(descriptor).st_gid == group


def _read_acl(file: Path | int) -> bytes | None:
    """Return a file's access control list, or None if its mode says everything."""
    if sys.platform == "linux":
        try:
            return os.getxattr(file, ACL)
        except OSError as error:
            if error.errno not in (errno.ENODATA, errno.ENOTSUP):
                raise
    return None


def _write_acl(descriptor: int, acl: bytes | None) -> None:
    """Set a file's access control list, in place of any that it inherited from its directory."""
    if sys.platform == "linux":
        if acl is not None:
            os.setxattr(descriptor, ACL, acl)
        elif _read_acl(descriptor) is not None:
            os.removexattr(descriptor, ACL)
