"""What /proc says of another process, and its memory."""

import os
import re
from bisect import bisect_right
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Mapping(NamedTuple):
    start: int
    end: int
    access: str  # such as "r-xp"
    offset: int
    path: str


def status_of(pid: int) -> dict[str, str]:
    """The fields of /proc/PID/status; none if there is no such file."""
    with suppress(OSError):
        lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
        return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    return {}


def is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, PermissionError) as error:
        return isinstance(error, PermissionError)
    # A process that its parent has not waited for still has its id.
    return not status_of(pid).get("State", "").startswith("Z")


def is_ending(pid: int) -> bool:
    """Return whether a Linux process has ended, or has given up its memory on the way."""
    return "VmSize" not in status_of(pid)


def program_of(pid: int) -> bytes:
    """Something that changes when the process calls exec; nothing if that cannot be told."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/auxv").read_bytes()
    return b""


def other_user_of(pid: int) -> int | None:
    """Return the user as whom a process opens files, if this is root and that is someone else."""
    users = status_of(pid).get("Uid", "").split()
    return int(users[-1]) if users and os.geteuid() == 0 and int(users[-1]) != 0 else None


def threads_of(pid: int) -> set[str]:
    """Return the ids of a process's threads; none if that cannot be told."""
    with suppress(OSError):
        return set(os.listdir(f"/proc/{pid}/task"))
    return set()


def cpu_seconds_of(pid: int) -> float:
    """Return how long a process's main thread has run; 0 if that cannot be told."""
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/task/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return sum(map(int, fields[11:13])) / os.sysconf("SC_CLK_TCK")
    return 0.0


def descriptors_of(pid: int) -> tuple[int, int, int] | None:
    """Return a process's number of open files and its soft and hard limits, or None if unknown."""
    with suppress(OSError):
        limits = Path(f"/proc/{pid}/limits").read_text()
        if found := re.search(r"^Max open files +(\d+) +(\d+)", limits, re.MULTILINE):
            soft, hard = map(int, found.groups())
            return sum(int(name) < soft for name in os.listdir(f"/proc/{pid}/fd")), soft, hard
    return None


class Target:
    """A process's memory, and its mappings as they were when this was made. Close it after use.

    The memory is that of one program: after an exec, reading and writing fail.
    """

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._memory = open(f"/proc/{pid}/mem", "r+b", buffering=0)  # noqa: SIM115
        self.mappings: list[Mapping] = []
        for line in Path(f"/proc/{pid}/maps").read_text(errors="replace").splitlines():
            bounds, access, offset, _, _, *path = line.split(None, 5)
            start, end = (int(each, 16) for each in bounds.split("-"))
            self.mappings.append(Mapping(start, end, access, int(offset, 16), "".join(path)))

    def close(self) -> None:
        self._memory.close()

    def mapping_at(self, address: int) -> Mapping | None:
        at = bisect_right(self.mappings, address, key=lambda mapping: mapping.start) - 1
        return self.mappings[at] if at >= 0 and address < self.mappings[at].end else None

    def read(self, address: int, nbytes: int) -> bytes:
        """Raises ProcessLookupError if the program has ended."""
        if not (found := os.pread(self._memory.fileno(), nbytes, address)):
            raise ProcessLookupError
        return found

    def write(self, address: int, data: bytes) -> bool:
        """Also to read-only memory. False if not all of it could be written."""
        with suppress(OSError):
            return os.pwrite(self._memory.fileno(), data, address) == len(data)
        return False
