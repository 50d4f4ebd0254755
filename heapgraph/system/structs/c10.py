"""The layout of c10's flat hash tables and tagged values.

A table is a pointer to one block of slots, the number of slots less one, a word of settings, and
the number of entries. Each slot has a byte that is -1 while it is empty.
"""

import numpy as np

from heapgraph.graph.schema import Array
from heapgraph.system._memory import words_at
from heapgraph.system.memory import WORD

LOAD_FACTOR = 0x3F000000  # 0.5 as a float, in the high half of the settings
MARK_OFFSETS = (0, 2 * WORD)  # of that byte; a table that keeps its order has two links before it
EMPTY = 0xFF
MAX_TAGS = 64  # of a variant such as IValue, which has its tag after its pointer


def are_tagged(addresses: Array) -> Array:
    """Return whether the pointer at each address is followed by a variant's tag."""
    found: Array = (words_at(addresses + WORD) - 1) % 2**32 < MAX_TAGS
    return found


def are_tables(addresses: Array) -> Array:
    """Return whether each address is that of a table, which starts with a pointer to its slots."""
    found: Array = words_at(addresses + 2 * WORD) >> 32 == LOAD_FACTOR
    return found


def empty_slots(table: int, nbytes: int) -> tuple[int, Array] | None:
    """Return the bytes of one slot of a table, and a mask of the slots that are empty.

    `nbytes` is the size of its block of slots. Returns None if no layout fits its count of entries.
    """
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
                return size, marks == EMPTY
    return None
