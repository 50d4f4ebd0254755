"""Keeps a snapshot from being what takes a job past its limit of memory."""

import sys

from heapgraph._guard import Hidden
from heapgraph._wording import format_size
from heapgraph.jobs import loader
from heapgraph.system.cgroups import limited_groups, limited_groups_of, room_left
from heapgraph.system.procfs import resident_total

# What a snapshot takes, by benchmarks/child_memory.py. A block is one of pymalloc's.
BASE_BYTES, BYTES_PER_BLOCK, PAGE_TABLES = 2**24, 180, 1 / 500
IMPORT_BYTES = 48 * 2**20  # for heapgraph and numpy, and for their objects in the graph
MARGIN = 2**25  # what a child can allocate between two checks


class NotEnoughMemory(RuntimeError):
    """A snapshot would take the job to its limit of memory."""


def bytes_for_graph() -> int:
    """Estimate the memory that capturing this process takes."""
    return BASE_BYTES + BYTES_PER_BLOCK * sys.getallocatedblocks()


class MemoryBudget(Hidden):
    """The memory that is left under the cgroup's limit, or on the machine, for one snapshot."""

    def __init__(self, root: str = "", pid: int | None = None) -> None:
        """Take the pid of the process, if it is another. Only that can `check_before_fork`."""
        self._root = root
        self._groups = limited_groups(root) if pid is None else limited_groups_of(pid)

    def check_before_fork(self) -> None:
        """Raise NotEnoughMemory if a snapshot is unlikely to fit under the limit."""
        needed = bytes_for_graph() + MARGIN + int(PAGE_TABLES * resident_total())
        if not loader.is_loaded():
            needed += IMPORT_BYTES
        if (left := room_left(self._groups, self._root)) < needed:
            raise NotEnoughMemory(
                f"it needs about {format_size(needed)}, and {format_size(max(left, 0))} is left "
                "under the limit of memory"
            )

    def check_while_saving(self) -> None:
        """Raise NotEnoughMemory if almost no memory is left under the limit."""
        # No estimate knows what the job, or another process's snapshot, takes meanwhile.
        if (left := room_left(self._groups, self._root)) < MARGIN:
            size = format_size(max(left, 0))
            raise NotEnoughMemory(f"it was given up with {size} left under the limit of memory")
