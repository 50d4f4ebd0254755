"""Hands a library to the thread that starter.h has started in another process, on Linux.

The library goes into that thread's file in memory, so the two processes need share no directory.
The process may be hostile, and this one root. So nothing is written to what is not such a file.
"""

import fcntl
import os
import stat
from contextlib import suppress

from heapgraph.system._process import REQUEST_ALIGNMENT, list_folder, read_file
from heapgraph.system.elf.records import MAGIC
from heapgraph.system.procfs import threads_of

# Python has these only if it was built for a recent glibc, which many of conda's were not.
O_PATH, F_ADD_SEALS, F_GET_SEALS = 0o10000000, 1033, 1034
F_SEAL_SEAL, F_SEAL_SHRINK, F_SEAL_GROW = 1, 2, 4
MAX_ERROR_BYTES = 1000


def new_name() -> str:
    """Return a name for one thread and its file. The kernel keeps 15 characters of a thread's."""
    return f"heapgraph-{os.urandom(3).hex()}"[:15]


def thread_named(pid: int, name: str) -> str | None:
    """Return the id of a process's thread that has this name, or None."""
    newest_first = sorted(threads_of(pid), key=int, reverse=True)
    return next((each for each in newest_first if has_thread(pid, each, name)), None)


def has_thread(pid: int, thread: str, name: str) -> bool:
    return read_file(f"/proc/{pid}/task/{thread}/comm") == f"{name}\n".encode()


def _open_if_memory_file(path: str, link: str) -> int | None:
    """Open a link to an empty file in memory for writing. It may lead elsewhere at any moment."""
    handle = os.open(path, O_PATH)
    try:
        status, fixed = os.fstat(handle), f"/proc/self/fd/{handle}"
        is_empty = stat.S_ISREG(status.st_mode) and not status.st_nlink and not status.st_size
        return os.open(fixed, os.O_RDWR) if is_empty and os.readlink(fixed) == link else None
    finally:
        os.close(handle)


class MemoryFile:
    """The file in which a thread of another process awaits its library. Close it after use."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    @classmethod
    def find(cls, pid: int, name: str) -> "MemoryFile | None":
        """Open the file of this name, if the process has made it. Raises PermissionError."""
        folder, link = f"/proc/{pid}/fd", f"/memfd:{name} (deleted)"
        for number in list_folder(folder):
            with suppress(FileNotFoundError):  # it has just been closed
                path = f"{folder}/{number}"
                if os.readlink(path) == link and (found := _open_if_memory_file(path, link)):
                    return cls(found)
        return None

    def close(self) -> None:
        os.close(self.descriptor)

    def fill(self, library: bytes, spare_bytes: int) -> None:
        """Write the library, add aligned space after it, and fix the file's size."""
        fcntl.fcntl(self.descriptor, F_GET_SEALS)  # which fails for a file on a disk
        with open(self.descriptor, "wb", closefd=False) as stream:
            stream.write(library)
        nbytes = len(library) + -len(library) % REQUEST_ALIGNMENT + spare_bytes
        os.ftruncate(self.descriptor, nbytes)
        fcntl.fcntl(self.descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW)
        if os.fstat(self.descriptor).st_size != nbytes:
            raise ProcessLookupError

    def release(self) -> None:
        """Let the thread load the library."""
        fcntl.fcntl(self.descriptor, F_ADD_SEALS, F_SEAL_SEAL)

    def loading_error(self) -> str:
        """Return the dynamic linker's reason for not loading the library, or nothing."""
        start = os.pread(self.descriptor, MAX_ERROR_BYTES, 0)
        line = start.partition(b"\n")[0].decode(errors="replace")
        return "" if start.startswith(MAGIC) else line.partition(": ")[2]
