"""Reads the arenas of glibc's malloc: where their heaps are, and which parts of those are free.

It takes no lock and cannot fault. A list that another thread is changing is read in part.
"""

import mmap
from typing import NamedTuple

import numpy as np

from heapgraph.capture.findings import table
from heapgraph.capture.host._pages import free_chunks, resident_runs
from heapgraph.capture.host.glibc import BIN_BYTES, BINS, Arena, find_arenas
from heapgraph.capture.host.memory_map import Mappings
from heapgraph.capture.host.ranges import END, Ranges
from heapgraph.capture.native._scan import arena_pieces
from heapgraph.capture.native.rtti import WORD

FIRST_LARGE_BIN = 98  # from there on the chunks can hold a whole page
CHUNK_FIELDS = 6 * WORD  # which trimming leaves


class Arenas(NamedTuple):
    number: int
    heaps: Ranges
    main_heap: Ranges  # the part of those that is the main arena's
    free: Ranges
    trimmable: Ranges  # the pages that malloc_trim() gives up
    missed: int  # the bytes of the arenas whose place was not found


def _main_heap(main: Arena, mappings: Mappings, others: Ranges) -> Ranges:
    """Return the main arena's memory. `others` is that of the other arenas."""
    if not main.is_contiguous():
        # Our own allocations may have added a piece since the mappings were listed.
        current = Mappings()
        candidates = Ranges.of(*resident_runs((current.anonymous | current.huge_pages).rows).T)
        pieces = arena_pieces((candidates - others).rows, main.top_field, main.sizes()[2])
        return Ranges.of(*pieces.T)
    _, end, nbytes = main.sizes()
    if end not in mappings.main_heap.ends.tolist():  # another thread has just moved the top
        return mappings.main_heap
    # The kernel may give the program's own variables the heap's label too.
    return mappings.main_heap & Ranges(table([(end - nbytes, END)], 2))


def read_arenas(mappings: Mappings, *, with_small_chunks: bool) -> Arenas | None:
    """Read the heaps and the free chunks. Returns None if this glibc's layout is not known."""
    if not (arenas := find_arenas(mappings.libc_data())):
        return None
    tops = np.array([arena.top_field for arena in arenas])
    numbers = np.arange(BINS) if with_small_chunks else np.r_[0, FIRST_LARGE_BIN:BINS]
    chunks = free_chunks((tops[:, None] + numbers * BIN_BYTES).reshape(-1))
    sizes = table([arena.sizes() for arena in arenas], 3)
    top_chunks = sizes[:, :2]

    listed = [arena.heaps() for arena in arenas[1:]]
    extents = [(heap.start, heap.writable_end) for heaps in listed for heap in heaps]
    others = Ranges.of(*table(extents, 2).T)
    main = _main_heap(arenas[0], mappings, others)
    missed = sum(int(size) for size, heaps in zip(sizes[1:, 2], listed, strict=True) if not heaps)
    if not arenas[0].is_contiguous():
        missed += max(int(sizes[0, 2]) - main.nbytes, 0)

    trimmed, page = np.concatenate([chunks, top_chunks[:1]]), mmap.PAGESIZE
    first_pages = -(-(trimmed[:, 0] + CHUNK_FIELDS) // page) * page
    return Arenas(
        len(arenas),
        main | others,
        main,
        Ranges.of(*np.concatenate([chunks, top_chunks]).T),
        Ranges.of(first_pages, trimmed[:, 1] // page * page),
        missed,
    )
