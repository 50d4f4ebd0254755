"""Looks at another process: whether it lives, whose it is, and its memory."""

import os
import signal
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from heapgraph.system._process import Mapping, is_main_thread
from heapgraph.system.procfs import exec_fingerprint, read_mappings, read_stat, read_status, root_of


def is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, PermissionError) as error:
        return isinstance(error, PermissionError)
    # A process that its parent has not waited for still has its id.
    return not read_status(pid).get("State", "").startswith("Z")


class RunningProgram:
    """The program that a process runs now. It ends with the process, or at an exec."""

    def __init__(self, pid: int) -> None:
        self.pid, self._fingerprint = pid, exec_fingerprint(pid)

    def is_running(self) -> bool:
        return is_alive(self.pid) and exec_fingerprint(self.pid) == self._fingerprint

    def is_suspended(self) -> bool:
        return read_status(self.pid).get("State", "").startswith("T")


def has_same_file(pid: int, path: str) -> bool:
    """Return whether a path leads to the same file for a process as it does for this one."""
    try:
        return os.path.samefile(path, f"{root_of(pid)}{path}")
    except OSError:
        return False


def is_ending(pid: int) -> bool:
    """Return whether a Linux process has ended, or has given up its memory on the way."""
    return "VmSize" not in read_status(pid)


def other_user_of(pid: int) -> int | None:
    """Return the user as whom a process opens files, if this is root and that is someone else."""
    users = read_status(pid).get("Uid", "").split()
    return int(users[-1]) if users and os.geteuid() == 0 and int(users[-1]) != 0 else None


def cpu_seconds_of(pid: int) -> float:
    """Return how long a process's main thread has run; 0 if that cannot be told."""
    stat = read_stat(pid, thread=pid)
    return 0.0 if stat is None else stat.cpu_seconds


@contextmanager
def ignoring_ctrl_z() -> Iterator[None]:
    """Ignore Ctrl-Z, which would also leave a stopped target suspended.

    Only the main thread can, so it must do that for any others that attach.
    """
    usual = signal.signal(signal.SIGTSTP, signal.SIG_IGN) if is_main_thread() else None
    try:
        yield
    finally:
        if usual is not None:
            signal.signal(signal.SIGTSTP, usual)


class RemoteMemory:
    """A process's memory, and its mappings as they were when this was made. Close it after use.

    The memory is that of one program: after an exec, reading and writing fail.
    """

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._memory = open(f"/proc/{pid}/mem", "r+b", buffering=0)  # noqa: SIM115
        self.mappings = read_mappings(pid)

    def close(self) -> None:
        self._memory.close()

    def mapping_at(self, address: int) -> Mapping | None:
        at = bisect_right(self.mappings, address, key=lambda mapping: mapping.start) - 1
        return self.mappings[at] if at >= 0 and address < self.mappings[at].end else None

    def read(self, address: int, nbytes: int) -> bytes:
        """Read some bytes. Raises ProcessLookupError if the program has ended."""
        if not (found := os.pread(self._memory.fileno(), nbytes, address)):
            raise ProcessLookupError
        return found

    def write(self, address: int, data: bytes) -> bool:
        """Write some bytes, even to read-only memory. Returns whether all were written."""
        with suppress(OSError):
            return os.pwrite(self._memory.fileno(), data, address) == len(data)
        return False
