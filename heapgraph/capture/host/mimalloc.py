"""Recognises the copy of mimalloc in torch, which the ledger cannot look into."""

from functools import cache

from heapgraph.capture._walker import read_file

MIMALLOC_MARK = b"mimalloc: "  # which starts its messages


@cache
def has_mimalloc(library: str) -> bool:
    """Return whether a library has a copy of mimalloc, which exports none of its names."""
    return MIMALLOC_MARK in read_file(library)
