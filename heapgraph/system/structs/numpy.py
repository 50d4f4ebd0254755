"""The layout of numpy's arrays, of the text in its `StringDType`, and of its caches."""

from typing import Any

import numpy as np

from heapgraph.graph.schema import Array
from heapgraph.system import cpython
from heapgraph.system._memory import words_at
from heapgraph.system.elf.loaded import LoadedLibrary, words_of_variables
from heapgraph.system.introspect import builtin_attribute
from heapgraph.system.memory import WORD, fields, rows_at

IS_NUMPY_2 = not np.__version__.startswith("1.")
LIBRARY = "_multiarray_umath"  # starts the name of its main extension module's file
CACHE_SLOTS = 7
BASE = cpython.HEADER + 4 * WORD  # after an array's data, rank, shape and strides

STRING_DTYPE = np.dtypes.StringDType if IS_NUMPY_2 else None
ARENA = 24  # in a string allocator, after three functions: its used bytes, all its bytes, its data
STRING_WORDS = 2  # of an element: an address or an offset, and a length with flags in its top byte
ON_HEAP, PLACE_FLAGS = 0x70, 0xF0


def base_of(array: object) -> Any:
    """Return an array's `base`, whatever a subclass overrides."""
    return builtin_attribute(array, np.ndarray, "base")


def data_addresses(arrays: Array) -> Array:
    """Read the address of each array's data."""
    return words_at(arrays + cpython.HEADER)


def base_addresses(arrays: Array) -> Array:
    """Read the address of each array's base, or 0."""
    return words_at(arrays + BASE)


def string_allocator_fields(dtypes: Array) -> Array:
    """Return the address of the field in each `StringDType` that points to its allocator."""
    assert STRING_DTYPE is not None
    found: Array = dtypes + STRING_DTYPE.__basicsize__ - WORD
    return found


def string_arenas(allocator_fields: Array) -> list[tuple[int, int]]:
    """Return the address and length of each string allocator's arena; zeros if it has none."""
    arenas = fields(words_at(allocator_fields), ARENA, 3).T.tolist()
    return [(data, size) if 0 < used <= size < 2**47 else (0, 0) for used, size, data in arenas]


def string_bytes_on_heap(address: int, nbytes: int) -> int:
    """Sum the lengths of an array's strings that have outgrown the arena, and have a block each."""
    total = 0
    for rows in rows_at(address, nbytes // (STRING_WORDS * WORD), STRING_WORDS):
        _, lengths = rows.T
        total += int((lengths[lengths >> 56 & PLACE_FLAGS == ON_HEAP] & 2**56 - 1).sum())
    return total


def cached_blocks(libraries: list[LoadedLibrary]) -> Array:
    """Return the addresses of the blocks of freed arrays that numpy keeps for reuse.

    Each of its caches is a count, and then the slots. A slot beyond the count has a stale pointer,
    to a block that may be anyone's by now.
    """
    words = words_of_variables([each for each in libraries if each.name.startswith(LIBRARY)])
    at = np.arange(len(words))
    counts = np.maximum.accumulate(np.where(words.view(np.uint64) <= CACHE_SLOTS, at, 0))
    found: Array = words[(counts < at) & (at - counts <= words[counts])]
    return found
