"""Lists the blocks that glibc's malloc has handed out. It changes malloc, so it is for a child."""

import ctypes
import mmap
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from heapgraph.graph.schema import Array
from heapgraph.graph.sets import is_among
from heapgraph.graph.tables import stacked
from heapgraph.system import pagemap
from heapgraph.system._memory import fill_holes
from heapgraph.system.address_map import STACK, AddressMap, writable_anonymous
from heapgraph.system.fork import TransientError
from heapgraph.system.glibc._chunks import (
    arena_pieces,
    cached_blocks,
    fast_blocks,
    mapped_chunks,
    next_chain,
    walk_chunks,
)
from heapgraph.system.glibc.layout import (
    CHUNK_HEADER,
    FIRST_WITH_CACHES,
    FIRST_WITH_ONE_KEY,
    Arena,
    MallocColumn,
    find_arenas,
    release,
)
from heapgraph.system.memory import WORD, word_at
from heapgraph.system.ranges import Ranges

M_TRIM_THRESHOLD, M_MXFAST = -1, 1  # options of mallopt
PROBE_SIZES = range(40, 500, 48)
UNWALKABLE = "malloc's heap could not be walked"


class InconsistentHeap(TransientError):
    """Another thread was changing the heap at the fork, so a new child may succeed."""


class MallocBlocks(NamedTuple):
    rows: Array  # with the columns of MallocColumn, in ascending order
    is_complete: bool


def _cache_key(libc: ctypes.PyDLL) -> int:
    """Return the word that marks every block in a thread's cache, or 0 if there are no caches.

    A cache sets it when it takes a block, and clears it when it hands the block out again.
    """
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    for size in PROBE_SIZES:  # of which some may have a full cache
        block = libc.malloc(size)
        ctypes.memset(block, 0, CHUNK_HEADER)
        libc.free(block)
        key, again = word_at(block + WORD), libc.malloc(size)
        is_cleared = again == block and not word_at(block + WORD)
        libc.free(again)
        if key and is_cleared:
            return key
    return 0


class _HeapWalk:
    """Gathers the blocks of one heap after another."""

    def __init__(self, libc: ctypes.PyDLL) -> None:
        self._key = _cache_key(libc) if release() >= FIRST_WITH_ONE_KEY else 0
        self._follows_caches = FIRST_WITH_CACHES <= release() < FIRST_WITH_ONE_KEY
        self.found: list[Array] = []
        self.free = [np.empty(0, np.int64)]
        self.heaps: list[tuple[int, int]] = []
        self.is_complete = True

    def add_heap(self, first: int, end: Callable[[], int]) -> None:
        """Walk a heap, whose end moves as this process allocates. Raises InconsistentHeap."""
        if not 0 < first < end():
            raise InconsistentHeap(UNWALKABLE)
        # A child lacks the pages that a driver has marked with MADV_DONTFORK.
        holes = Ranges.of(*fill_holes(first, end()).T)
        self.heaps.append((first, end()))
        # The result goes into a mapping of its own, since calling malloc would change the heap.
        room = mmap.mmap(-1, (end() - first) // 2 + 2**20 & -16)  # 16 bytes for each 32, the least
        rows, used = np.frombuffer(room, np.int64).reshape(-1, len(MallocColumn)), 0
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
        if word_at(stop + WORD) & -8 == word_at(stop + CHUNK_HEADER + WORD) & -8 == CHUNK_HEADER:
            return stop + 2 * CHUNK_HEADER
        raise InconsistentHeap(UNWALKABLE)

    def add_other_arena(self, arena: Arena) -> None:
        """Walk all the heaps of an arena other than the main one."""
        if not (heaps := arena.heaps()):
            raise InconsistentHeap(UNWALKABLE)
        if arena.fast_bins is not None:  # first, since malloc may merge those blocks later
            self.free.append(fast_blocks(arena.fast_bins))
        for heap in heaps:
            self.add_heap(heap.first_chunk, heap.end)

    def add_main_arena(self, arena: Arena, anonymous: Ranges) -> None:
        """Walk the main arena, whose pieces may lie anywhere in the `anonymous` mappings."""
        _, end, nbytes = arena.sizes()
        if arena.is_contiguous():
            if end % mmap.PAGESIZE:
                raise InconsistentHeap(UNWALKABLE)
            if nbytes:
                self.add_heap(end - nbytes + (nbytes - end) % 16, lambda: arena.sizes().top_end)
            return
        pieces = arena_pieces(self.written_outside(anonymous), arena.top_field, nbytes)
        self.is_complete &= Ranges(pieces).nbytes >= nbytes
        for start, end in pieces.tolist():
            self.add_heap(start, partial(int, end))

    def written_outside(self, anonymous: Ranges) -> Array:
        """Return the written parts of some ranges that are in no heap so far."""
        return pagemap.written((anonymous - Ranges.of_pairs(self.heaps)).rows.tolist())


def blocks_in_use() -> MallocBlocks | None:
    """List malloc's blocks in use; None if its layout is not known. Raises InconsistentHeap."""
    libc = ctypes.PyDLL("libc.so.6")
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)  # so that the heaps stay mapped
    libc.mallopt(M_MXFAST, 0)  # empties the main arena's fast bins, and none is filled again
    if not (arenas := find_arenas(AddressMap().libc_data)):
        return None
    listed = [(each.start, each.end) for each in writable_anonymous() if each.path != STACK]
    walk, anonymous = _HeapWalk(libc), Ranges.of_pairs(listed)
    for arena in arenas[1:]:
        walk.add_other_arena(arena)
    walk.add_main_arena(arenas[0], anonymous)
    rows = stacked([*walk.found, mapped_chunks(walk.written_outside(anonymous))], MallocColumn)
    rows = rows[~is_among(rows[:, MallocColumn.START], np.concatenate(walk.free))]
    order = np.argsort(rows[:, MallocColumn.START], kind="stable")
    return MallocBlocks(rows[order], walk.is_complete)
