"""How much memory this process may have, and how much of that is left.

`root` stands for `/`, so that tests can use copies of the kernel's files.
"""

import os
from typing import NamedTuple

from heapgraph.capture.host._pages import read_file
from heapgraph.capture.host.kernel import figures

NO_LIMIT = 2**60


class Files(NamedTuple):
    """The names that one version of cgroup uses."""

    limit: str
    usage: str
    caches: tuple[bytes, ...]  # in memory.stat: what the kernel drops before it kills


VERSION_1 = Files(
    "limit_in_bytes", "usage_in_bytes", (b"total_active_file", b"total_inactive_file")
)
VERSION_2 = Files("max", "current", (b"active_file", b"inactive_file"))


class Group(NamedTuple):
    """A cgroup that has a limit."""

    folder: str
    files: Files
    limit: int

    def room(self) -> int:
        rows = (line.split() for line in read_file(f"{self.folder}/memory.stat").splitlines())
        cached = sum(int(row[1]) for row in rows if row and row[0] in self.files.caches)
        used = int(read_file(f"{self.folder}/memory.{self.files.usage}") or 0)
        return self.limit - max(used - cached, 0)


def limited_groups(root: str = "") -> list[Group]:
    """Of this process's cgroup and those above it.

    A container sees its own group at the top, whatever path it is told.
    """
    found = []
    for line in read_file(f"{root}/proc/self/cgroup").decode(errors="surrogateescape").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            files, parts = VERSION_1 if controllers else VERSION_2, path.rstrip("/").split("/")
            for depth in range(len(parts)):
                folder = f"{root}/sys/fs/cgroup/{controllers}{'/'.join(parts[: depth + 1])}"
                text = read_file(f"{folder}/memory.{files.limit}").strip()
                if text.isdigit() and int(text) < NO_LIMIT:
                    found.append(Group(folder, files, int(text)))
    return found


def memory_limit(root: str = "") -> int:
    """The least limit of the cgroups; 0 if there is none."""
    return min((group.limit for group in limited_groups(root)), default=0)


def capacity(root: str = "") -> int:
    """The cgroup's limit, or the machine's memory if that is less."""
    machine = figures(f"{root}/proc/meminfo").get("MemTotal")
    machine = machine or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(memory_limit(root) or machine, machine)


def room_left(groups: list[Group], root: str = "") -> int:
    """How much more can be allocated before something is killed. Swap is not counted."""
    available = figures(f"{root}/proc/meminfo").get("MemAvailable", NO_LIMIT)
    return min([available, *(group.room() for group in groups)])
