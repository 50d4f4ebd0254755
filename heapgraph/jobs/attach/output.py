"""Writes the file of an attach, for whoever ran the command and for nobody else.

Root may be attaching from a directory of the target's user, who also chooses what the file has. So
no link that this user could have made is followed.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from heapgraph._failures import explain
from heapgraph.graph.atomic import PRIVATE_MODE
from heapgraph.graph.suffixes import SNAPSHOT
from heapgraph.jobs.attach.errors import AttachError
from heapgraph.jobs.recorder import SnapshotSaver
from heapgraph.system.remote import other_user_of

MAX_LINKS = 40


def _give_to_caller(descriptor: int) -> None:
    """Under sudo, give a new file or directory to the user who ran that."""
    user, group = os.environ.get("SUDO_UID", ""), os.environ.get("SUDO_GID", "")
    if os.geteuid() == 0 and user.isdecimal() and group.isdecimal():
        os.fchown(descriptor, int(user), int(group))


def _open_subdirectory(parent: int | None, name: str) -> int:
    access = getattr(os, "O_PATH", os.O_RDONLY)  # which needs no permission to list it
    return os.open(name, access | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)


def _is_link(name: str, directory: int) -> bool:
    """Return whether a name is a symbolic link. If it is nothing, it becomes a directory."""
    try:
        return stat.S_ISLNK(os.lstat(name, dir_fd=directory).st_mode)
    except FileNotFoundError:
        with suppress(FileExistsError):  # another request has just made it
            os.mkdir(name, dir_fd=directory)
            made = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=directory)
            try:
                if not os.listdir(made):  # or another has been moved to its name
                    _give_to_caller(made)
            finally:
                os.close(made)
        return False


def _open_directory(path: Path, user: int | None) -> int:
    """Open a directory, or make it. Raises OSError at a link that `user` could have made."""
    names, links = list(reversed(path.absolute().parts)), 0
    current = _open_subdirectory(None, names.pop())
    try:
        while names:
            if not _is_link(name := names.pop(), current):
                parent, current = current, _open_subdirectory(current, name)
                os.close(parent)
                continue
            status = os.fstat(current)
            if user is not None and (status.st_uid == user or status.st_mode & 0o022):
                raise OSError(errno.ELOOP, f"{name} is a link that user {user} could have made")
            if (links := links + 1) > MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            names.extend(reversed(Path(os.readlink(name, dir_fd=current)).parts))
    except BaseException:
        os.close(current)
        raise
    return current


class OutputFile:
    """A temporary file, which becomes a process's snapshot. Get one from `output_file`."""

    def __init__(self, output: Path, pid: int, directory: int) -> None:
        self._output, self._pid, self._directory = output, pid, directory
        self._check_name_is_free()
        self._temporary = f".{os.urandom(8).hex()}.tmp"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        self.stream = open(os.open(self._temporary, flags, PRIVATE_MODE, dir_fd=directory), "wb")  # noqa: SIM115

    def _check_name_is_free(self) -> None:
        if self._output.name.endswith(SNAPSHOT) and os.path.lexists(self._output):
            raise AttachError(f"{self._output} exists already; choose another name")

    def start_again(self) -> None:
        self.stream.seek(0)
        self.stream.truncate()

    def finish(self, rank: int) -> str:
        """Give the file its name, and return its path."""
        self.stream.flush()
        os.fsync(self.stream.fileno())
        self._check_name_is_free()
        path, directory = str(self._output), self._directory
        if not path.endswith(SNAPSHOT):
            path = SnapshotSaver(path).new_path("attach", rank, self._pid)
        _give_to_caller(self.stream.fileno())
        name = os.path.basename(path)
        os.rename(self._temporary, name, src_dir_fd=directory, dst_dir_fd=directory)
        return path

    def close(self) -> None:
        """Delete the file, unless it has been finished."""
        with suppress(FileNotFoundError):
            os.unlink(self._temporary, dir_fd=self._directory)
        self.stream.close()


@contextmanager
def output_file(output: Path, pid: int) -> Iterator[OutputFile]:
    """Yield a file for a process's snapshot. `output` is its path, or else its folder.

    An OSError from the block is taken for a failure to write it, and becomes an AttachError.
    """
    folder = output.parent if output.name.endswith(SNAPSHOT) else output
    try:
        directory = _open_directory(folder, other_user_of(pid))
        try:
            found = OutputFile(output, pid, directory)
            try:
                yield found
            finally:
                found.close()
        finally:
            os.close(directory)
    except OSError as error:
        raise AttachError(f"cannot save snapshots in {folder}: {explain(error)}") from None
