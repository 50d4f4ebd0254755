"""The folder that holds a request, which belongs to the target's user.

That user may replace anything in it, or the folder itself, while root is asking. So the command
reaches it only through descriptors, follows no link in it, and bounds what it reads.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from pathlib import Path

from heapgraph.jobs.attach.errors import AttachError
from heapgraph.system.procfs import root_of
from heapgraph.system.remote import other_user_of

TEMPORARY_DIRECTORIES = ("/tmp", "/var/tmp", "/dev/shm")  # tried after TMPDIR
MAX_LINKS, MAX_ENTRIES, MAX_REPLY_BYTES = 40, 1000, 2**16


def _open_subdirectory(parent: int | None, name: str) -> int:
    access = getattr(os, "O_PATH", os.O_RDONLY)  # which needs no permission to list it
    return os.open(name, access | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)


@contextmanager
def open_directory(path: Path, user: int | None) -> Iterator[int]:
    """Yield a directory's descriptor. Raise OSError at a link that `user` could have made."""
    names, links = list(reversed(path.absolute().parts)), 0
    current = _open_subdirectory(None, names.pop())
    try:
        while names:
            name = names.pop()
            if not stat.S_ISLNK(os.lstat(name, dir_fd=current).st_mode):
                parent, current = current, _open_subdirectory(current, name)
                os.close(parent)
                continue
            status = os.fstat(current)
            if user is not None and (status.st_uid == user or status.st_mode & 0o022):
                raise OSError(errno.ELOOP, f"{name} is a link that user {user} could have made")
            if (links := links + 1) > MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            names.extend(reversed(Path(os.readlink(name, dir_fd=current)).parts))
        yield current
    finally:
        os.close(current)


class RequestFolder:
    """A new private folder. Closing it deletes it, unless `is_left_to_target` is set."""

    def __init__(self, parent: int, parent_path: Path, user: int | None) -> None:
        self.path = parent_path / f"heapgraph-attach-{os.urandom(6).hex()}"
        self.is_withdrawn = self.is_left_to_target = False
        self._parent, self._user = parent, user
        os.mkdir(self.path.name, 0o700, dir_fd=parent)
        flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
        self._descriptor = os.open(self.path.name, flags, dir_fd=parent)
        if self.list_names():
            os.close(self._descriptor)
            raise OSError("another folder was put in the place of the new one")

    def hand_over(self) -> None:
        """Give the folder to the target's user."""
        self._give_to_user(self._descriptor)

    def _give_to_user(self, descriptor: int) -> None:
        if self._user is not None:
            os.fchown(descriptor, self._user, -1)

    def write(self, name: str, text: str) -> None:
        """Create a file that belongs to the target's user."""
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW
        with open(os.open(name, flags, 0o600, dir_fd=self._descriptor), "wb") as stream:
            stream.write(text.encode())
            self._give_to_user(stream.fileno())

    def read(self, name: str) -> str:
        """Return a reply's text. Raise OSError unless it is a small file of the target's user."""
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        descriptor = os.open(name, flags, dir_fd=self._descriptor)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode) or self._user not in (None, status.st_uid):
                raise OSError("it is not a regular file of that process's user")
            if status.st_size > MAX_REPLY_BYTES:
                raise OSError("it is too large")
            return os.read(descriptor, MAX_REPLY_BYTES).decode(errors="replace")
        finally:
            os.close(descriptor)

    def list_names(self) -> list[str]:
        with os.scandir(self._descriptor) as entries:
            return [entry.name for entry in islice(entries, MAX_ENTRIES)]

    def delete(self, name: str) -> bool:
        """Delete a file, and return whether that was possible."""
        try:
            os.unlink(name, dir_fd=self._descriptor)
        except OSError:
            return False
        return True

    def withdraw(self) -> bool:
        """Delete the request unless the target has claimed it, and return whether it had not."""
        self.is_withdrawn = self.is_withdrawn or self.delete("request")
        return self.is_withdrawn

    def close(self) -> None:
        """Delete the folder, unless that is left to the target, and close its descriptor."""
        if not self.is_left_to_target:
            with suppress(OSError):  # the target has removed it, or has put more than files in it
                for name in self.list_names():
                    self.delete(name)
                os.rmdir(self.path.name, dir_fd=self._parent)
        os.close(self._descriptor)


def _check_target_can_use(pid: int, folder: Path, user: int | None) -> None:
    """Raise OSError if it is certain that the target cannot use a folder."""
    if user is not None:
        for parent in folder.parents:
            status = parent.stat()
            if status.st_uid != user and not status.st_mode & (stat.S_IXGRP | stat.S_IXOTH):
                raise OSError(f"user {user} may not enter {parent}")
    if root := root_of(pid):
        seen = root + os.path.realpath(folder)
        if not os.path.lexists(seen):
            raise OSError("the process sees another directory there, as in a container")
        if os.statvfs(seen).f_flag & os.ST_RDONLY:
            raise OSError("it is read-only for the process")


@contextmanager
def request_folder(pid: int, files: dict[str, str]) -> Iterator[RequestFolder]:
    """Yield a folder with these files, in the first temporary directory that both sides can use."""
    user, obstacles = other_user_of(pid), []
    for place in dict.fromkeys(filter(None, (os.environ.get("TMPDIR"), *TEMPORARY_DIRECTORIES))):
        with ExitStack() as stack:
            try:
                path = Path(place).absolute()
                parent = stack.enter_context(open_directory(path, user))
                folder = stack.enter_context(closing(RequestFolder(parent, path, user)))
                for name, text in files.items():
                    folder.write(name, text)
                _check_target_can_use(pid, folder.path, user)
                folder.hand_over()
            except OSError as error:
                obstacles.append(f"{place}: {error.strerror or error}")
                continue
            yield folder
            return
    raise AttachError(
        f"no temporary directory can hold a request to process {pid} ({'; '.join(obstacles)}). "
        "Set TMPDIR to one that both this command and that process can write to"
    )
