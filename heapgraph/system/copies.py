"""Finds which of its inherited pages a forked worker has copied, from a sample of them.

The kernel tells only whether one process has a page to itself. A snapshot's child shares all of the
worker's pages for as long as it lives, and so hides the copies. A worker that saves snapshots
therefore looks before each fork, and remembers.
"""

from __future__ import annotations

import os
from itertools import chain
from os import getpid
from sys import byteorder

from heapgraph._guard import Hidden
from heapgraph.system._process import parse_maps, read_words
from heapgraph.system.procfs import listed_parent, read_maps

ENTRY_BYTES, PRESENT_OR_SWAPPED, EXCLUSIVE = 8, 3 << 62, 1 << 56  # of /proc/PID/pagemap
MAX_SAMPLES, MIN_STRIDE = 8192, 127  # pages; each sample is a system call
MAX_MAPPING_BYTES = 2**38  # a larger one is a reservation

Pages = list[tuple[int, int]]  # the address of a page, and the bytes that it stands for


class PageSample(Hidden):
    """Evenly spaced pages of the private, anonymous mappings in a text of /proc/PID/maps."""

    def __init__(self, maps: bytes) -> None:
        size = self._page_bytes = os.sysconf("SC_PAGE_SIZE")
        heaps = [
            range(each.start // size, each.end // size)
            for each in parse_maps(maps)
            if each.access == "rw-p" and not each.inode
            if each.end - each.start < MAX_MAPPING_BYTES
        ]
        stride = self._stride = max(sum(map(len, heaps)) // MAX_SAMPLES | 1, MIN_STRIDE)
        self._runs = [run for each in heaps if (run := each[-each.start % stride :: stride])]

    def _pages(self) -> list[int]:
        return list(chain.from_iterable(self._runs))

    def entries(self, pid: int | str) -> int:
        """Read the pages' entries in a process's pagemap, as the bits of one number."""
        return int.from_bytes(read_words(f"/proc/{pid}/pagemap", self._pages()), byteorder)

    def having(self, entries: int, bits: int) -> Pages:
        """List the pages whose entries have any of some bits."""
        pages, size = self._pages(), self._page_bytes
        words = memoryview(entries.to_bytes(ENTRY_BYTES * len(pages), byteorder)).cast("Q")
        pairs = zip(pages, words, strict=True)
        return [(page * size, self._stride * size) for page, word in pairs if word & bits]


class CopiedPages(Hidden):
    """What a forked process remembers of its copies; nothing unless it has called `begin`."""

    def __init__(self) -> None:
        self._pid, self._inherited_maps = 0, b""
        self._sample: PageSample | None = None
        self._parent = 0
        self._entries = 0  # with every bit that they have ever had
        self._parents_entries = 0

    def begin(self) -> None:
        """Note what this process, which has just been forked, has inherited."""
        self._pid, self._inherited_maps = getpid(), read_maps()
        self._parent, self._sample, self._entries = listed_parent(), None, 0

    def update(self) -> None:
        """Remember the pages that this process has to itself now. Call it before a fork."""
        if self._pid == getpid():
            self._sample = self._sample or PageSample(self._inherited_maps)
            self._inherited_maps = b""
            self._entries |= self._sample.entries("self")
            self._parents_entries = self._sample.entries(self._parent)

    def copies_of(self, pid: int) -> Pages:
        """List what a process has copied; nothing unless this memory is its own.

        A page that the parent has freed is the process's alone too, but no copy.
        """
        if self._sample is None or pid != self._pid:
            return []
        kept = set(self._sample.having(self._parents_entries, PRESENT_OR_SWAPPED))
        return [each for each in self._sample.having(self._entries, EXCLUSIVE) if each in kept]


COPIED_PAGES = CopiedPages()
