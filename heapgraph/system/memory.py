"""Reads this process's memory by address. Nothing here can fault."""

from collections.abc import Iterator

import numpy as np

from heapgraph.graph.schema import Array
from heapgraph.system._memory import gather, peek

WORD = 8
MIN_PAGE = 4096
MIN_ADDRESS, MAX_ADDRESS = MIN_PAGE, 2**52  # the most that aarch64 can have
ROWS_IN_PIECE, PIECES_AT_ONCE = 128, 1024


def word_at(address: int) -> int:
    """Read the word at an address, or 0 if nothing is mapped there."""
    return (peek(address, 1) or [0])[0] if 0 < address < 2**63 else 0


def bytes_at(address: int, words: int) -> bytes:
    """Read some words as bytes. They stop at the end of the page if the next is not mapped."""
    if not 0 < address < 2**63:
        return b""
    found = peek(address, words) or peek(address, min(words, -address % MIN_PAGE // WORD))
    return np.array(found, np.uint64).tobytes()


def are_pointers(words: Array) -> Array:
    """Return whether each word could be the address of an aligned object."""
    found: Array = (words >= MIN_ADDRESS) & (words < MAX_ADDRESS) & (words % WORD == 0)
    return found


def fields(objects: Array, offset: int, count: int = 1) -> Array:
    """Read `count` words from an offset in each object, and return an array for each word.

    The words are 0 where an object's address is no pointer, or is not mapped.
    """
    found, is_object = np.zeros((len(objects), count), np.int64), are_pointers(objects)
    found[is_object] = gather(objects[is_object] + offset, count)
    return found.T


def rows_at(address: int, count: int, width: int) -> Iterator[Array]:
    """Read an array of `count` rows of `width` words, and yield it a few MiB at a time."""
    whole, rest = divmod(count, ROWS_IN_PIECE)
    starts = address + WORD * width * ROWS_IN_PIECE * np.arange(whole + 1)
    for first in range(0, whole, PIECES_AT_ONCE):
        batch = starts[first : min(first + PIECES_AT_ONCE, whole)]
        yield gather(batch, ROWS_IN_PIECE * width).reshape(-1, width)
    if rest:
        yield gather(starts[-1:], rest * width).reshape(-1, width)
