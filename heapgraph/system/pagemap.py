"""Asks Linux's /proc/PID/pagemap about single pages."""

import mmap
import os
from collections.abc import Sequence

import numpy as np

from heapgraph.graph.schema import Array
from heapgraph.graph.tables import stacked, table
from heapgraph.system import copies
from heapgraph.system._process import read_words
from heapgraph.system.copies import ENTRY_BYTES
from heapgraph.system.ranges import RangeColumn

PAGE = mmap.PAGESIZE
PRESENT_OR_SWAPPED, GUARD = np.uint64(copies.PRESENT_OR_SWAPPED), np.uint64(1 << 58)  # of an entry
PAGES_AT_ONCE = 2**20


def _open(pid: int | str) -> int | None:
    """Open a process's pagemap. It may have ended, be another user's, or be in a sandbox."""
    try:
        return os.open(f"/proc/{pid}/pagemap", os.O_RDONLY)
    except OSError:
        return None


def written(ranges: Sequence[Sequence[int]], pid: int | str = "self") -> Array:
    """Return the parts of some ranges whose pages are in memory or in swap.

    The other pages read as zeros. Without a pagemap it returns the whole ranges.
    """
    if (pagemap := _open(pid)) is None:
        return table(ranges, RangeColumn)
    runs = []
    try:
        for start, end in ranges:
            last = -(-end // PAGE)
            for first in range(start // PAGE, last, PAGES_AT_ONCE):
                count = min(PAGES_AT_ONCE, last - first)
                entries = os.pread(pagemap, ENTRY_BYTES * count, ENTRY_BYTES * first)
                flags = np.frombuffer(entries, np.uint64)
                is_written = (flags & PRESENT_OR_SWAPPED != 0) & (flags & GUARD == 0)
                changes = np.flatnonzero(np.diff(is_written, prepend=False, append=False))
                bounds = (first + changes.reshape(-1, len(RangeColumn))) * PAGE
                runs.append(np.minimum(np.maximum(bounds, start), end))
    finally:
        os.close(pagemap)
    return stacked(runs, RangeColumn)


def are_guarded(addresses: Array) -> Array:
    """Return whether the page at each address is a guard that is no mapping of its own."""
    entries = read_words("/proc/self/pagemap", (addresses // PAGE).tolist())
    found: Array = np.frombuffer(entries, np.uint64) & GUARD != 0
    return found
