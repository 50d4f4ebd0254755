"""Finds the memory that the ledger cannot look into, so that a note can say so."""

from enum import StrEnum
from functools import cache

from heapgraph.capture._walker import read_file

MIMALLOC_MARK = b"mimalloc: "  # which starts its messages


class Unread(StrEnum):
    """The keys of `Metadata.host` for such memory. Each is left out if there is none."""

    ARENA_BYTES = "unread_arenas"  # of glibc's arenas, whose place was not found
    HUGE_PAGE_BYTES = "huge_pages"  # from the kernel's pool, which are not in VmRSS
    MIMALLOC = "mimalloc"  # 1 if torch allocates with a copy of its own


@cache
def has_mimalloc(library: str) -> bool:
    """Return whether a library has a copy of mimalloc, which exports none of its names."""
    return MIMALLOC_MARK in read_file(library)
