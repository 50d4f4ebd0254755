"""Finds the pointers in the empty slots of c10's flat hash tables, which are old words.

A table is a pointer to one block of slots, the number of slots less one, a word of settings, and
the number of entries. Each slot has a byte that is -1 while it is empty.
"""

import numpy as np

from heapgraph.capture.native._scan import words_at
from heapgraph.capture.native.pointers import Pointers
from heapgraph.capture.native.rtti import WORD
from heapgraph.graph.schema import Array

LOAD_FACTOR = 0x3F000000  # 0.5 as a float, in the high half of the settings
MARK_OFFSETS = (0, 2 * WORD)  # of that byte; a table that keeps its order has two links before it
EMPTY = 0xFF


def are_tables(addresses: Array) -> Array:
    """Whether the pointer at each address is that of a table, to its slots."""
    found: Array = words_at(addresses + 2 * WORD) >> 32 == LOAD_FACTOR
    return found


def in_empty_slots(pointers: Pointers) -> Array:
    """A mask of the pointers."""
    starts, sizes, addresses = pointers.starts, pointers.sizes, pointers.addresses
    sources, targets = pointers.sources, pointers.targets
    is_empty = np.zeros(len(sources), bool)
    tables = np.flatnonzero(are_tables(addresses))
    is_slots = np.zeros(len(starts) + 1, bool)  # the last stands for every root
    is_slots[targets[tables]] = True
    inside = np.flatnonzero(is_slots[np.maximum(sources, -1)])
    inside = inside[np.argsort(sources[inside], kind="stable")]
    blocks = sources[inside]
    for table, block in zip(addresses[tables].tolist(), targets[tables].tolist(), strict=True):
        own = inside[np.searchsorted(blocks, block) : np.searchsorted(blocks, block, "right")]
        if len(own) and (found := _slots(table, int(sizes[block]))):
            slot_bytes, marks = found
            slots = np.minimum((addresses[own] - starts[block]) // slot_bytes, len(marks) - 1)
            is_empty[own] = marks[slots] == EMPTY
    return is_empty


def _slots(table: int, nbytes: int) -> tuple[int, Array] | None:
    """The size of a slot and each one's byte, if those agree with the table's count of entries."""
    start, last, settings, entries = words_at(table + WORD * np.arange(4)).tolist()
    count = last + 1 + (settings >> 8 & 0xFF)  # with those that a probe may run on into
    if last < 0 or last & last + 1 or not (slot_bytes := nbytes // count // WORD * WORD):
        return None
    # A large block is rounded up to whole pages, and a small one by a few words.
    for size in (slot_bytes, slot_bytes - WORD):
        for offset in MARK_OFFSETS if size else ():
            marks = words_at(start + offset + size * np.arange(count)) & 0xFF
            if marks[-1] == 0 and np.count_nonzero(marks != EMPTY) == entries + 1:
                marks[-1] = EMPTY  # it only marks the end
                return size, marks
    return None
