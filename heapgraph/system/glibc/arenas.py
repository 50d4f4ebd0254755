"""Reads the arenas of glibc's malloc: where their heaps are, and which parts of those are free.

It takes no lock and cannot fault. A list that another thread is changing is read in part.
"""

import ctypes
import mmap
import sys
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from heapgraph.graph.tables import table
from heapgraph.system._memory import resident_runs
from heapgraph.system.address_map import AddressMap
from heapgraph.system.glibc._chunks import arena_pieces, free_chunks, mapped_blocks
from heapgraph.system.glibc.layout import (
    BIN_BYTES,
    BINS,
    FIRST_LARGE_BIN,
    FREE_CHUNK_FIELDS,
    Arena,
    find_arenas,
)
from heapgraph.system.ranges import END_OF_MEMORY, RangeColumn, Ranges

MAX_MISSES = (16, 2**12, 2**40)  # pages in a row without a mapped block, for each round of looking
MAX_MISSING_BYTES = 2**19  # of mapped blocks, for the rounds to end


class ArenaMemory(NamedTuple):
    """The memory of all arenas."""

    arena_count: int
    heaps: Ranges
    main_heap: Ranges  # the part of those that is the main arena's
    free: Ranges
    trimmable: Ranges  # the pages that malloc_trim() gives up
    missed: int  # the bytes of the arenas whose place was not found


def _main_heap(main: Arena, mappings: AddressMap, others: Ranges) -> Ranges:
    """Return the main arena's memory. `others` is that of the other arenas."""
    if not main.is_contiguous():
        # Our own allocations may have added a piece since the mappings were listed.
        current = AddressMap()
        candidates = Ranges.of(*resident_runs((current.anonymous | current.huge_pages).rows).T)
        pieces = arena_pieces((candidates - others).rows, main.top_field, main.sizes().nbytes)
        return Ranges.of(*pieces.T)
    _, end, nbytes = main.sizes()
    if end not in mappings.main_heap.ends.tolist():  # another thread has just moved the top
        return mappings.main_heap
    # The kernel may give the program's own variables the heap's label too.
    return mappings.main_heap & Ranges.of_pairs([(end - nbytes, END_OF_MEMORY)])


def read_arenas(mappings: AddressMap, *, with_small_chunks: bool) -> ArenaMemory | None:
    """Read the heaps and the free chunks. Returns None if this glibc's layout is not known."""
    if not (arenas := find_arenas(mappings.libc_data)):
        return None
    tops = np.array([arena.top_field for arena in arenas])
    numbers = np.arange(BINS) if with_small_chunks else np.r_[0, FIRST_LARGE_BIN:BINS]
    chunks = free_chunks((tops[:, None] + numbers * BIN_BYTES).reshape(-1))
    sizes = [arena.sizes() for arena in arenas]
    top_chunks = table([(each.top_start, each.top_end) for each in sizes], RangeColumn)

    listed = [arena.heaps() for arena in arenas[1:]]
    others = Ranges.of_pairs((heap.start, heap.writable_end) for heaps in listed for heap in heaps)
    main = _main_heap(arenas[0], mappings, others)
    missed = sum(size.nbytes for size, heaps in zip(sizes[1:], listed, strict=True) if not heaps)
    if not arenas[0].is_contiguous():
        missed += max(sizes[0].nbytes - main.nbytes, 0)

    (starts, ends), page = np.concatenate([chunks, top_chunks[:1]]).T, mmap.PAGESIZE
    return ArenaMemory(
        len(arenas),
        main | others,
        main,
        Ranges.of(*np.concatenate([chunks, top_chunks]).T),
        Ranges.of(-(-(starts + FREE_CHUNK_FIELDS) // page) * page, ends // page * page),
        missed,
    )


def find_mapped_blocks(candidates: Ranges, mappings: Ranges, total: int | None) -> Ranges:
    """Find the blocks that have a mapping of their own. `total` is their bytes, if malloc has said.

    Each page costs a read, so it looks further into other memory only while some are missing.
    """
    limits = mappings.ends[mappings.ends.searchsorted(candidates.starts, side="right")]
    largest = END_OF_MEMORY if total is None else total
    for max_misses in MAX_MISSES:
        blocks = Ranges.of(*mapped_blocks(candidates.rows, limits, largest, max_misses).T)
        if total is not None and blocks.nbytes >= total - MAX_MISSING_BYTES:
            break
    return blocks


@cache
def _trim_function() -> Callable[[int], int] | None:
    return getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def trim() -> None:
    """Have malloc return its free pages to the kernel, if it is glibc's."""
    if function := _trim_function():
        function(0)
