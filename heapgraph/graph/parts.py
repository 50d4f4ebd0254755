"""The parts of a process's resident memory."""

from collections import Counter
from collections.abc import Mapping
from enum import StrEnum

from heapgraph.graph.schema import HostFigure

USED_CODE_SHARE = 0.2  # about what importing torch makes resident
MIN_WEIGHT = 256  # bytes of malloc's, for an extension's object to be charged with them
MIN_NATIVE_GROWTH = 2**21  # bytes, for its owner to be searched for, and for a diff to open with it


class Part(StrEnum):
    """A part of resident memory. Its value is its name in files and in `HostMemory.parts`."""

    TENSORS = "tensors and arrays"
    OBJECTS = "Python objects"
    PYTHON_FREE = "Python's free space"
    OTHER_MALLOC = "other malloc blocks"
    MALLOC_FREE = "malloc's free space"
    PINNED = "pinned memory"
    PINNED_CACHE = "torch's cache of pinned memory"
    SHARED = "shared memory"
    FILES = "mapped files and libraries"
    STACKS = "thread stacks"
    OTHER_MAPPINGS = "other anonymous mappings"
    OWN = "heapgraph's own"
    UNKNOWN = "not itemised"


def move(parts: Counter[str], nbytes: int, to: Part, *sources: Part) -> None:
    """Move up to `nbytes` to one part from the `sources`, emptying each before the next."""
    for source in sources:
        moved = max(min(nbytes, parts[source]), 0) if source != to else 0
        parts[source], nbytes = parts[source] - moved, nbytes - moved
        parts[to] += moved


def usual_malloc_bytes(library_bytes: int, figures: Mapping[str, int]) -> int:
    """Estimate how many malloc bytes libraries of this resident size have without any leak.

    A fork has none of their pages yet, and the kernel may take any back, so a share of their
    mapped code counts at the least.
    """
    least = int(USED_CODE_SHARE * figures.get(HostFigure.LIBRARY_CODE, 0))
    return 2**25 + min(max(library_bytes, least), 2**28)


def usual_malloc_growth(library_growth: int) -> int:
    """Estimate how many malloc bytes it takes to load, or first use, this many of libraries."""
    return min(max(library_growth, 0), usual_malloc_bytes(library_growth, {}))
