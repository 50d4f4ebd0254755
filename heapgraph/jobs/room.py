"""Keeps a snapshot from being what takes a job past its limit of memory."""

import mmap
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from heapgraph._wording import format_size
from heapgraph.capture.child import NoRoom
from heapgraph.capture.host.kernel import resident_total
from heapgraph.capture.host.limits import limited_groups, room_left
from heapgraph.graph.schema import Hidden

# What a snapshot takes, as benchmarks/interval.py measures it. A block is one of pymalloc's.
BASE_BYTES, BYTES_PER_BLOCK, PAGE_TABLES = 2**24, 180, 1 / 500
MARGIN = 2**25  # what a child can allocate between two checks
CHECK_SECONDS = 0.01
RESERVE, RESERVE_SHARE = 2**28, 0.1


class Room(Hidden):
    """The memory that is left under the cgroup's limit, or on the machine, for one snapshot."""

    def __init__(self, root: str = "") -> None:
        self._root, self._groups, self._checked_at = root, limited_groups(root), 0.0

    def check_before(self) -> None:
        """Raises NoRoom if a snapshot is unlikely to fit."""
        objects = BYTES_PER_BLOCK * sys.getallocatedblocks()
        needed = BASE_BYTES + MARGIN + objects + int(PAGE_TABLES * resident_total())
        if (left := room_left(self._groups, self._root)) < needed:
            raise NoRoom(
                f"it needs about {format_size(needed)}, and {format_size(max(left, 0))} is left "
                "under the limit of memory"
            )

    def check_meanwhile(self) -> None:
        """No estimate knows what the job, or another process's snapshot, takes in that time."""
        if time.monotonic() - self._checked_at >= CHECK_SECONDS:
            self._checked_at = time.monotonic()
            if (left := room_left(self._groups, self._root)) < MARGIN:
                left_text = format_size(max(left, 0))
                raise NoRoom(f"it was given up with {left_text} left under the limit of memory")


def _address_limits() -> dict[int, tuple[int, int]]:
    """The limits that end in a MemoryError rather than a kill, if any is set."""
    if sys.platform == "win32":
        return {}
    import resource

    found = {kind: resource.getrlimit(kind) for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)}
    return {kind: pair for kind, pair in found.items() if pair[0] != resource.RLIM_INFINITY}


def _set_limits(limits: dict[int, tuple[int, int]]) -> None:
    for kind, pair in limits.items():
        sys.modules["resource"].setrlimit(kind, pair)


class Reserve(Hidden):
    """Address space that is set aside for the snapshot of a MemoryError. It is never resident."""

    def __init__(self) -> None:
        shares = [int(RESERVE_SHARE * soft) for soft, _ in _address_limits().values()]
        self._mapping: mmap.mmap | None = None
        with suppress(OSError, ValueError):  # a failed save will then say that memory ran out
            self._mapping = mmap.mmap(-1, min([RESERVE, *shares]), access=mmap.ACCESS_COPY)

    def release(self) -> None:
        if self._mapping is not None:
            self._mapping.close()


@contextmanager
def soft_limits_lifted() -> Iterator[None]:
    """Within the block, the process may have as much address space as its hard limits allow."""
    limits = _address_limits()
    try:
        _set_limits({kind: (hard, hard) for kind, (_, hard) in limits.items()})
        yield
    finally:
        _set_limits(limits)
