"""Reads the cgroups' memory limits, and how much of those is left.

`root` stands for `/`, so that tests can use copies of the kernel's files.
"""

import os

from heapgraph.system._process import read_file
from heapgraph.system.procfs import machine_memory, root_of

NO_LIMIT = 2**60


def _number_after(name: bytes, text: bytes) -> int:
    return int(next(iter(text.partition(name)[2].split()), 0))


class Cgroup:
    """The folder of a cgroup that has the memory controller."""

    def __init__(self, folder: str, *, is_version_1: bool) -> None:
        self._folder, self._is_version_1 = folder, is_version_1
        text = self._read("limit_in_bytes" if is_version_1 else "max").strip()
        self.limit = int(text) if text.isdigit() else NO_LIMIT
        if is_version_1:  # the limit may be on a parent that a container cannot see
            inherited = self._statistics().get(b"hierarchical_memory_limit", NO_LIMIT)
            self.limit = min(self.limit, inherited)

    def _read(self, name: str) -> bytes:
        return read_file(f"{self._folder}/memory.{name}")

    def _statistics(self) -> dict[bytes, int]:
        """Read the counters in the cgroup's `memory.stat`."""
        rows = (line.split() for line in self._read("stat").splitlines())
        return {row[0]: int(row[1]) for row in rows if len(row) == 2}

    def kill_count(self) -> int:
        """Return how many of its processes the kernel has killed for lack of memory."""
        return _number_after(b"oom_kill ", self._read("oom_control") + self._read("events"))

    def room(self) -> int:
        """Return what is left of the limit, counting the caches that the kernel can drop."""
        prefix, statistics = b"total_" if self._is_version_1 else b"", self._statistics()
        cached = sum(statistics.get(prefix + n, 0) for n in (b"active_file", b"inactive_file"))
        used = int(self._read("usage_in_bytes" if self._is_version_1 else "current") or 0)
        return self.limit - max(used - cached, 0)


def limited_groups(root: str = "") -> list[Cgroup]:
    """Return those of this process's cgroup and its ancestors that limit memory."""
    return _limited_among(read_file(f"{root}/proc/self/cgroup"), root)


def limited_groups_of(pid: int) -> list[Cgroup]:
    """Return the groups that limit another process's memory, as we or it can see them."""
    listing = read_file(f"/proc/{pid}/cgroup")
    ours = [] if b"/.." in listing else _limited_among(listing, "")  # it is outside our namespace
    return ours or _limited_among(listing, root_of(pid))


def _limited_among(listing: bytes, root: str) -> list[Cgroup]:
    """Find the limited groups at and above those that a process is in.

    A container sees its own group at the top, whatever path it is told.
    """
    found = []
    for line in listing.decode(errors="surrogateescape").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            parts = path.rstrip("/").split("/")
            for depth in range(len(parts)):
                folder = f"{root}/sys/fs/cgroup/{controllers}{'/'.join(parts[: depth + 1])}"
                found.append(Cgroup(folder, is_version_1=bool(controllers)))
    return [group for group in found if group.limit < NO_LIMIT]


def memory_limit(root: str = "") -> int:
    """Return the lowest memory limit of this process's cgroups, or 0 if there is none."""
    return min((group.limit for group in limited_groups(root)), default=0)


def capacity(root: str = "") -> int:
    """Return the memory that this process may have: its cgroup's limit, or the machine's."""
    machine = machine_memory(root).get("MemTotal")
    machine = machine or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(memory_limit(root) or machine, machine)


def kill_count(root: str = "") -> int:
    """Count the kernel's kills for lack of memory: in this process's cgroups, or on the machine."""
    if groups := limited_groups(root):
        return sum(group.kill_count() for group in groups)
    return _number_after(b"oom_kill ", read_file(f"{root}/proc/vmstat"))


def room_left(groups: list[Cgroup], root: str = "") -> int:
    """Return how much more can be allocated before something is killed. Swap is not counted."""
    available = machine_memory(root).get("MemAvailable", NO_LIMIT)
    return min([available, *(group.room() for group in groups)])
