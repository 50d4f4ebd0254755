"""Follows which of its inherited pages a forked worker has copied, from a sample of them.

The kernel tells only whether one process has a page to itself. A snapshot's child shares all of the
worker's pages for as long as it lives, and so hides the copies. The worker therefore looks before
each fork, and remembers.
"""

from __future__ import annotations

import os
from itertools import chain
from sys import byteorder

from heapgraph._guard import Hidden
from heapgraph.system._process import parse_maps, read_words
from heapgraph.system.procfs import read_maps

ENTRY_BYTES, EXCLUSIVE = 8, 1 << 56  # of /proc/PID/pagemap
MAX_SAMPLES, MIN_STRIDE = 8192, 127  # pages; a sample takes about a microsecond
MAX_MAPPING_BYTES = 2**38  # a larger one is a reservation


class CopiedPages(Hidden):
    """The sample of one forked process. It is empty in any process that has not called `begin`."""

    def __init__(self) -> None:
        self._pid, self._inherited_maps, self._page_bytes = 0, b"", 0
        self._pages: list[range] = []  # by number
        self._entries = 0  # the pagemap entries of those, with every bit that they have ever had
        self.stride_bytes = 0  # that each page of the sample stands for

    def begin(self) -> None:
        """Note what this process, which has just been forked, has inherited."""
        self._pid, self._inherited_maps, self._pages, self._entries = (
            os.getpid(),
            read_maps(),
            [],
            0,
        )

    def _draw_sample(self) -> None:
        size = self._page_bytes = os.sysconf("SC_PAGE_SIZE")
        heaps = [
            range(each.start // size, each.end // size)
            for each in parse_maps(self._inherited_maps)
            if each.access == "rw-p" and not each.inode
            if each.end - each.start < MAX_MAPPING_BYTES
        ]
        stride = max(sum(map(len, heaps)) // MAX_SAMPLES | 1, MIN_STRIDE)
        self._pages = [pages for each in heaps if (pages := each[-each.start % stride :: stride])]
        self._inherited_maps, self.stride_bytes = b"", stride * size

    def update(self) -> None:
        """Remember the pages that this process has to itself now. Call it before a fork."""
        if self._pid != os.getpid():
            return
        if self._inherited_maps:
            self._draw_sample()
        entries = read_words("/proc/self/pagemap", list(chain.from_iterable(self._pages)))
        self._entries |= int.from_bytes(entries, byteorder)

    def addresses(self, pid: int) -> list[int]:
        """List the sample's pages that a process has copied; none unless the sample is its own."""
        pages = list(chain.from_iterable(self._pages)) if pid == self._pid else []
        if not pages:
            return []
        entries = memoryview(self._entries.to_bytes(ENTRY_BYTES * len(pages), byteorder)).cast("Q")
        pairs = zip(pages, entries, strict=True)
        return [page * self._page_bytes for page, entry in pairs if entry & EXCLUSIVE]


COPIED_PAGES = CopiedPages()
