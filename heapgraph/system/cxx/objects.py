"""Reads the fields, vectors and use counts of C++ objects, many at once. Nothing here can fault."""

from collections.abc import Callable

import numpy as np

from heapgraph.graph.schema import Array
from heapgraph.graph.sets import distinct, is_among
from heapgraph.system.cxx.rtti import ancestry
from heapgraph.system.memory import WORD, are_pointers, fields

USE_COUNT = 8  # the offset of that count, in a shared_ptr's control block or an intrusive target
SHARED_OBJECT = 16  # in a control block: its object, or a pointer to it
MAX_ITEMS = 2**24  # of a vector; more means that it is none
MAX_TRIED = 64  # objects, in which a field is looked for


def have_type(objects: Array, is_wanted: Callable[[str], bool]) -> Array:
    """Return whether each object's type, or one of its first bases, has a wanted mangled name."""
    (vtables,) = fields(objects, 0)
    present = distinct(vtables[are_pointers(vtables)]).tolist()
    return is_among(vtables, [each for each in present if any(map(is_wanted, ancestry(each)))])


def pointers_to(objects: Array, is_wanted: Callable[[str], bool], words: int) -> tuple[int, Array]:
    """Find the field that points to a wanted type, among the first `words` of some objects.

    Returns the first offset that does so in most of them, and each object's value there, or 0
    where that is no such pointer.
    """
    tried = objects[objects != 0]
    tried = tried[:: len(tried) // MAX_TRIED + 1]
    matches = have_type(fields(tried, 0, words).reshape(-1), is_wanted).reshape(words, -1)
    offset = int(matches.sum(axis=1).argmax()) * WORD
    (found,) = fields(objects, offset)
    return offset, np.where(have_type(found, is_wanted), found, 0)


def items(starts: Array, ends: Array, item_bytes: int) -> tuple[Array, Array]:
    """List the items of some `std::vector`s. Returns each item's vector, and its address."""
    counts = (ends - starts) // item_bytes
    counts[(counts < 0) | (counts > MAX_ITEMS) | ~are_pointers(starts)] = 0
    owners = np.repeat(np.arange(len(starts)), counts)
    numbers = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    return owners, starts[owners] + numbers * item_bytes


def use_counts(control_blocks: Array) -> Array:
    """Read the use count from the control block of each `std::shared_ptr`."""
    counts: Array = fields(control_blocks, USE_COUNT)[0] & 2**32 - 1
    return counts
