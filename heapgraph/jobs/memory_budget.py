"""Keeps a snapshot from being what takes a job past its limit of memory."""

import sys

from heapgraph._guard import Hidden
from heapgraph._wording import format_size
from heapgraph.capture.host.kernel import resident_total
from heapgraph.capture.host.limits import limited_groups, room_left
from heapgraph.jobs import loader

# What a snapshot takes, as benchmarks/interval.py measures it. A block is one of pymalloc's.
BASE_BYTES, BYTES_PER_BLOCK, PAGE_TABLES = 2**24, 180, 1 / 500
IMPORT_BYTES = 48 * 2**20  # for heapgraph and numpy, and for their objects in the graph
MARGIN = 2**25  # what a child can allocate between two checks


class NoRoom(RuntimeError):
    """A snapshot would take the job to its limit of memory."""


def bytes_for_graph() -> int:
    """Estimate the memory that capturing this process takes."""
    return BASE_BYTES + BYTES_PER_BLOCK * sys.getallocatedblocks()


class Room(Hidden):
    """The memory that is left under the cgroup's limit, or on the machine, for one snapshot."""

    def __init__(self, root: str = "") -> None:
        self._root, self._groups = root, limited_groups(root)

    def check_before(self) -> None:
        """Raises NoRoom if a snapshot is unlikely to fit."""
        needed = bytes_for_graph() + MARGIN + int(PAGE_TABLES * resident_total())
        if not loader.is_loaded():
            needed += IMPORT_BYTES
        if (left := room_left(self._groups, self._root)) < needed:
            raise NoRoom(
                f"it needs about {format_size(needed)}, and {format_size(max(left, 0))} is left "
                "under the limit of memory"
            )

    def check_meanwhile(self) -> None:
        """No estimate knows what the job, or another process's snapshot, takes in that time."""
        if (left := room_left(self._groups, self._root)) < MARGIN:
            left_text = format_size(max(left, 0))
            raise NoRoom(f"it was given up with {left_text} left under the limit of memory")
