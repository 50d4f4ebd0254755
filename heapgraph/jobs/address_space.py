"""Finds address space for the snapshot of a job that has used up its limit, as `ulimit -v` sets.

A reserve would be missing from the job, so the forked child finds its own. It lifts its soft limit
to the hard one. If the job sets its own hard limit, that is set higher than it asks, and
only the child uses the difference. Under a hard limit from outside, the child unmaps data that it
will not read.
"""

from __future__ import annotations

import sys
from os import getpid

from heapgraph._guard import Hidden
from heapgraph.jobs import loader
from heapgraph.jobs.memory_budget import bytes_for_graph
from heapgraph.system import _process
from heapgraph.system.procfs import read_sizes

try:
    import resource
except ImportError:  # on Windows
    LIMITS = {}
else:  # the limits that end in a MemoryError rather than a kill, and what counts against each
    LIMITS = {resource.RLIMIT_AS: "VmSize", resource.RLIMIT_DATA: "VmData"}
    LIMITS = LIMITS if sys.platform == "linux" else {}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HEADROOM = 2**29  # besides as much again as the limit, for a heap of very small objects
IMPORT_BYTES = 320 * 2**20  # most of it for numpy's libraries, of which MKL's are the largest
UNLIMITED = 2**61  # and above, as well as any negative number
NO_ADDRESS_SPACE = (
    "the process has used up its hard limit on address space. Set only the soft one, with "
    "`ulimit -S -v`"
)


class _Headroom(Hidden):
    """Intercepts `resource.setrlimit` and `getrlimit`, which show what the job has asked for."""

    def __init__(self) -> None:
        self._pid = 0
        self._asked: dict[tuple[int, int], int] = {}  # by the kind of limit and its real value
        self._get: Any = None

    def keep(self) -> None:
        """Leave space for a snapshot above each hard limit that this process sets from now on."""
        self._pid = getpid()
        if LIMITS and self._get is None:
            self._get = _process.intercept(resource.getrlimit, None, self._as_asked)
            _process.intercept(resource.setrlimit, self._widened, None)

    def hard_limit(self, kind: int) -> int:
        """Return the real one. Many of conda's Pythons lack `resource.prlimit`."""
        limit: int = (self._get or resource.getrlimit)(kind)[1]
        return limit

    def _as_asked(self, limits: tuple[int, int], kind: int) -> tuple[int, int]:
        """Replace the hard limit that `getrlimit` returns by the one that the job asked for."""
        return limits[0], self._asked.get((kind, limits[1]), limits[1])

    def _widened(self, *arguments: Any) -> tuple[Any, ...]:
        """Raise the hard limit in the arguments of `setrlimit`, to leave space for a snapshot."""
        match arguments:
            case [int(kind), [int(soft), int(hard)]] if kind in LIMITS and getpid() == self._pid:
                if 0 <= soft <= hard < UNLIMITED:
                    real, wider = self.hard_limit(kind), 2 * hard + HEADROOM
                    if 0 <= hard <= self._asked.get((kind, real), real):  # it is not being raised
                        wider = min(wider, real)
                    self._asked[kind, wider] = hard
                    return kind, (soft, wider)
        return arguments


_headroom = _Headroom()
keep_headroom = _headroom.keep


def is_short_of_address_space() -> bool:
    """Tell whether a snapshot may need more address space than the hard limits leave."""
    limits = {name: _headroom.hard_limit(kind) for kind, name in LIMITS.items()}
    limits = {name: limit for name, limit in limits.items() if 0 <= limit < UNLIMITED}
    if not limits:
        return False
    used = read_sizes()
    left = min(limit - used.get(name, 0) for name, limit in limits.items())
    needed = bytes_for_graph() if loader.is_loaded() else bytes_for_graph() + IMPORT_BYTES
    return needed > left


def reclaim_if_short() -> bool:
    """In a child, free address space if a limit leaves too little. Returns whether it had to."""
    if is_short := is_short_of_address_space():
        _process.reclaim()
    return is_short
