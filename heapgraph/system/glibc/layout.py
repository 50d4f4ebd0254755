"""The layout of glibc's malloc, from release 2.17 on: finds its arenas and their heaps.

Nothing here takes a lock or can fault, so it also works while other threads allocate.
"""

import os
import sys
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from heapgraph.system._memory import gather
from heapgraph.system.glibc._chunks import arena_sizes
from heapgraph.system.memory import WORD, word_at
from heapgraph.system.ranges import Ranges

# Offsets from an arena's field `top`, which is also where its first bin seems to be a chunk.
BINS, BIN_BYTES, NEXT_ARENA, FAST_BINS = 127, 2 * WORD, 2064, -10 * WORD
LAST_BIN = (BINS - 1) * BIN_BYTES  # which is never used, and so always points to itself
OLDEST_TOP = 88  # that field's offset in an arena before 2.27
TOP_OFFSETS = (96, OLDEST_TOP, 8)  # the last is from 2.43, which has no fast bins
THREADS_FIELD = NEXT_ARENA + 2 * WORD  # from 2.23; the arena ends in two sizes after it
IS_NOT_CONTIGUOUS = 2 << 32  # in an arena's first word, which is its lock and its flags

FIRST_LARGE_BIN = 98  # from there on the chunks can hold a whole page
CHUNK_HEADER = 2 * WORD  # before a block; a fence post is only that
FREE_CHUNK_FIELDS = 6 * WORD  # which trimming leaves

# Beyond the main arena, a heap starts with its arena, the heap before, and two sizes.
HEADER_SIZES = (32, 48)
HEAP_ALIGNMENTS = [1 << bits for bits in range(18, 37)]  # 64 MiB, or four huge pages

FIRST_WITH_CACHES, FIRST_WITH_ONE_KEY, FIRST_WITH_LIGHT_GUARDS = (2, 26), (2, 34), (2, 42)
MAX_ARENAS, MAX_HEAPS, MIN_ARENA_BYTES = 4096, 2**16, 2**12


class MallocColumn(IntEnum):
    """The columns of a table of the blocks that malloc has handed out."""

    START = 0
    NBYTES = 1


def release() -> tuple[int, ...]:
    """Return the version of glibc, such as (2, 36); nothing under another C library."""
    if sys.platform != "linux" or "CS_GNU_LIBC_VERSION" not in os.confstr_names:
        return ()
    try:
        version = os.confstr("CS_GNU_LIBC_VERSION") or ""
    except OSError:  # musl has the name, but no value for it
        return ()
    return tuple(map(int, version.partition(" ")[2].split(".")[:2]))


def chunk_size_of(block: int) -> int:
    """Read the size in the header before a block, without its flags."""
    return word_at(block - WORD) // WORD * WORD


class ArenaHeap(NamedTuple):
    """One mapping of an arena other than the main one."""

    start: int
    first_chunk: int
    writable_end: int

    def end(self) -> int:
        """Return where its chunks end now."""
        return self.start + word_at(self.start + 2 * WORD)


class ArenaSizes(NamedTuple):
    top_start: int
    top_end: int
    nbytes: int  # of the whole arena


class Arena(NamedTuple):
    """One of malloc's arenas, which threads allocate from."""

    address: int
    top_field: int

    @property
    def fast_bins(self) -> int | None:
        """The address of the arena's fast bins, or None if this glibc has none."""
        bins = self.top_field + FAST_BINS
        return bins if bins > self.address else None

    def is_contiguous(self) -> bool:
        """Return whether the main arena has all its memory from `brk`."""
        return not word_at(self.address) & IS_NOT_CONTIGUOUS

    def _size_field(self) -> int:
        """Return the address of the arena's size, which follows any count of its threads.

        Distributions have added that count to older releases, so it is known by being small.
        """
        field = self.top_field + THREADS_FIELD
        has_count = self.top_field - self.address != OLDEST_TOP or word_at(field) < MIN_ARENA_BYTES
        return field + WORD if has_count else field

    def sizes(self) -> ArenaSizes:
        """Return the start and the end of the top chunk, and the bytes of the whole arena."""
        return ArenaSizes(*arena_sizes(self.top_field, self._size_field()))

    def _top_heap(self) -> int:
        """Return the start of the heap that has the top chunk, or 0.

        The nearest places come first. One below the heap may be in a file, and reading it would
        make that resident.
        """
        top, _, nbytes = self.sizes()
        for start in (top - top % alignment for alignment in HEAP_ALIGNMENTS):
            if top - start > nbytes:
                break
            if word_at(start) == self.address and top - start < word_at(start + 2 * WORD):
                return start
        return 0

    def heaps(self) -> list[ArenaHeap]:
        """Return the heaps of an arena other than the main one; none if its top is in none."""
        start = self._top_heap()
        header, end = self.address % HEAP_ALIGNMENTS[0], self._size_field() + 2 * WORD
        found: list[ArenaHeap] = []
        while header in HEADER_SIZES and word_at(start) == self.address and len(found) < MAX_HEAPS:
            first = end + -end % 16 if start + header == self.address else start + header
            found.append(ArenaHeap(start, first, start + word_at(start + 3 * WORD)))
            start = word_at(start + WORD)
        return found


def _ring_from(main: Arena) -> list[Arena]:
    """Return the arenas that follow one another back to the main one; none if they do not."""
    ring, offset = [main], main.top_field - main.address
    while len(ring) < MAX_ARENAS:
        address = word_at(ring[-1].top_field + NEXT_ARENA)
        if address == main.address:
            return ring
        last_bin = address + offset + LAST_BIN
        if not word_at(last_bin + 2 * WORD) == word_at(last_bin + 3 * WORD) == last_bin:
            break
        ring.append(Arena(address, address + offset))
    return []


def find_arenas(libc_data: Ranges) -> list[Arena]:
    """Return all arenas, the main one first; none if this glibc's layout is not known.

    The main arena is a variable of libc's, which ends in the last bin that points to itself.
    """
    for start, end in libc_data.rows.tolist():
        words = gather(np.array([start]), (end - start) // WORD)[0]
        places = start + WORD * np.flatnonzero(words == np.arange(start, end, WORD) - 2 * WORD)
        for offset in TOP_OFFSETS if len(places) else ():
            top_field = int(places[-1]) - 2 * WORD - LAST_BIN
            if ring := _ring_from(Arena(top_field - offset, top_field)):
                return ring
    return []
