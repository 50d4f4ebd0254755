from typing import Any

from heapgraph.graph.schema import Array

# A range is a row with the columns of `RangeColumn`. No function lets another thread run.

def peek(address: int, count: int) -> list[int]:
    """Read up to 256 words. Returns none if they are not mapped."""

def words_at(addresses: Array) -> Array:
    """Read the word at each address, or 0 where nothing is mapped."""

def gather(addresses: Array, words: int) -> Array:
    """Read a row of `words` words from each address, or zeros where they are not all mapped."""

def fields_at(addresses: Array) -> Array:
    """Read the word at each address quickly. The caller must know that all are mapped."""

def find_words(ranges: Array, wanted: Array) -> Array:
    """Scan ranges for aligned words that have a wanted value. Returns rows of address and value.

    It reads memory directly, so no other thread may unmap any meanwhile.
    """

def object_at(address: int) -> Any:
    """Return the object with this `id()`. The caller must know that there is one."""

def resident_runs(ranges: Array) -> Array:
    """Return the parts of some anonymous mappings whose pages are in memory."""

def fill_holes(start: int, end: int) -> Array:
    """Map zeros wherever a range has no mapping, and return those parts. It is for a child."""

def dlpack_contents(capsule: object) -> tuple[int, int, int, int, int, int] | None:
    """Describe the DLPack tensor that a capsule owns, or return None if it owns none.

    The fields are the device's type and index, the address and length of the data, and the
    addresses of the struct and of its context.
    """
