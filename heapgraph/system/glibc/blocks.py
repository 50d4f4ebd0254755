"""Lists the blocks that glibc's malloc has handed out. It changes malloc, so it is for a child."""

import ctypes
import mmap
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from heapgraph.capture.attempts import TransientError
from heapgraph.capture.findings import table
from heapgraph.capture.host._pages import fill_holes
from heapgraph.capture.host.glibc import (
    FIRST_WITH_CACHES,
    FIRST_WITH_ONE_KEY,
    Arena,
    find_arenas,
    release,
)
from heapgraph.capture.host.memory_map import Mappings
from heapgraph.capture.host.ranges import Ranges
from heapgraph.capture.native import mappings
from heapgraph.capture.native._scan import (
    arena_pieces,
    cached_blocks,
    fast_blocks,
    mapped_chunks,
    next_chain,
    walk_chunks,
)
from heapgraph.capture.native.rtti import WORD, word_at
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import is_among

TRIM_THRESHOLD, LARGEST_FAST = -1, 1  # options of mallopt
PROBE_SIZES = range(40, 500, 48)
HEADER = 2 * WORD  # of a chunk; a fence post is only that
UNWALKABLE = "malloc's heap could not be walked"


class Inconsistent(TransientError):
    """Another thread was changing the heap at the fork, so a new child may succeed."""


class Blocks(NamedTuple):
    rows: Array  # the start and the size of each block in use, ascending
    is_complete: bool


def _cache_key(libc: ctypes.PyDLL) -> int:
    """Return the word that marks every block in a thread's cache, or 0 if there are no caches.

    A cache sets it when it takes a block, and clears it when it hands the block out again.
    """
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    for size in PROBE_SIZES:  # of which some may have a full cache
        block = libc.malloc(size)
        ctypes.memset(block, 0, HEADER)
        libc.free(block)
        key, again = word_at(block + WORD), libc.malloc(size)
        is_cleared = again == block and not word_at(block + WORD)
        libc.free(again)
        if key and is_cleared:
            return key
    return 0


class _Walk:
    """Gathers the blocks of one heap after another."""

    def __init__(self, libc: ctypes.PyDLL) -> None:
        self._key = _cache_key(libc) if release() >= FIRST_WITH_ONE_KEY else 0
        self._follows_caches = FIRST_WITH_CACHES <= release() < FIRST_WITH_ONE_KEY
        self.found, self.free = [table([], 2)], [np.empty(0, np.int64)]
        self.heaps: list[tuple[int, int]] = []
        self.is_complete = True

    def add_heap(self, first: int, end: Callable[[], int]) -> None:
        """Walk a heap, whose end moves as this process allocates. Raises Inconsistent."""
        if not 0 < first < end():
            raise Inconsistent(UNWALKABLE)
        # A child lacks the pages that a driver has marked with MADV_DONTFORK.
        holes = Ranges.of(*fill_holes(first, end()).T)
        self.heaps.append((first, end()))
        # The result goes into a mapping of its own, since calling malloc would change the heap.
        room = mmap.mmap(-1, (end() - first) // 2 + 2**20 & -16)  # 16 bytes for each 32, the least
        rows, used = np.frombuffer(room, np.int64).reshape(-1, 2), 0
        while first:
            count, stop = walk_chunks(first, self._key, rows[used:], end())
            used += count
            first = next_chain(self._past_gap(stop, holes), end()) if stop else 0
        self.found.append(rows[:used])
        if self._follows_caches:
            self.free.append(cached_blocks(rows[:used]))

    def _past_gap(self, stop: int, holes: Ranges) -> int:
        """Return where to look for more chunks, if there is a reason for them to stop here."""
        for start, end in holes.rows.tolist():
            if start <= stop < end:
                self.is_complete = False
                return int(end)
        # Fence posts come before memory that other code has taken with sbrk().
        if word_at(stop + WORD) & -8 == word_at(stop + HEADER + WORD) & -8 == HEADER:
            return stop + 2 * HEADER
        raise Inconsistent(UNWALKABLE)

    def add_other_arena(self, arena: Arena) -> None:
        if not (heaps := arena.heaps()):
            raise Inconsistent(UNWALKABLE)
        if arena.fast_bins is not None:  # first, since malloc may merge those blocks later
            self.free.append(fast_blocks(arena.fast_bins))
        for heap in heaps:
            self.add_heap(heap.first_chunk, heap.end)

    def add_main_arena(self, arena: Arena, anonymous: Ranges) -> None:
        _, end, nbytes = arena.sizes()
        if arena.is_contiguous():
            if end % mmap.PAGESIZE:
                raise Inconsistent(UNWALKABLE)
            if nbytes:
                self.add_heap(end - nbytes + (nbytes - end) % 16, lambda: arena.sizes()[1])
            return
        pieces = arena_pieces(self.written_outside(anonymous), arena.top_field, nbytes)
        self.is_complete &= int((pieces[:, 1] - pieces[:, 0]).sum()) >= nbytes
        for start, end in pieces.tolist():
            self.add_heap(start, partial(int, end))

    def written_outside(self, anonymous: Ranges) -> Array:
        """Return the written parts of some ranges that are in no heap so far."""
        return mappings.written((anonymous - Ranges.of(*table(self.heaps, 2).T)).rows.tolist())


def blocks_in_use() -> Blocks | None:
    """Walk all of malloc's memory. Returns None if its layout is not known; raises Inconsistent."""
    libc = ctypes.PyDLL("libc.so.6")
    libc.mallopt(TRIM_THRESHOLD, 2**31 - 1)  # so that the heaps stay mapped
    libc.mallopt(LARGEST_FAST, 0)  # empties the main arena's fast bins, and none is filled again
    if not (arenas := find_arenas(Mappings().libc_data())):
        return None
    listed = [(start, end) for start, end, name in mappings.anonymous() if name != b"[stack]"]
    walk, anonymous = _Walk(libc), Ranges.of(*table(listed, 2).T)
    for arena in arenas[1:]:
        walk.add_other_arena(arena)
    walk.add_main_arena(arenas[0], anonymous)
    rows = np.concatenate([*walk.found, mapped_chunks(walk.written_outside(anonymous))])
    rows = rows[~is_among(rows[:, 0], np.concatenate(walk.free))]
    return Blocks(rows[np.argsort(rows[:, 0], kind="stable")], walk.is_complete)
