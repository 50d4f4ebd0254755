"""Reads C++ objects by their addresses, many at once. Nothing here can fault."""

from collections.abc import Callable

import numpy as np

from heapgraph.capture.host._pages import gather
from heapgraph.capture.native.rtti import WORD, ancestry
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import distinct, is_among

MOST_ITEMS = 2**24  # of a vector; more means that it is none
MOST_TRIED = 64  # objects, in which a field is looked for
LOWEST_ADDRESS, HIGHEST_ADDRESS = 2**12, 2**52  # the most that aarch64 can have


def are_pointers(words: Array) -> Array:
    found: Array = (words >= LOWEST_ADDRESS) & (words < HIGHEST_ADDRESS) & (words % WORD == 0)
    return found


def fields(objects: Array, offset: int, count: int = 1) -> Array:
    """So many columns of words from an offset in each object; zeros for what is no pointer."""
    found, is_object = np.zeros((len(objects), count), np.int64), are_pointers(objects)
    found[is_object] = gather(objects[is_object] + offset, count)
    return found.T


def have_type(objects: Array, is_wanted: Callable[[str], bool]) -> Array:
    """Whether each has virtual functions, and a type or first base with a wanted mangled name."""
    (vtables,) = fields(objects, 0)
    present = distinct(vtables[are_pointers(vtables)]).tolist()
    return is_among(vtables, [each for each in present if any(map(is_wanted, ancestry(each)))])


def pointers_to(objects: Array, is_wanted: Callable[[str], bool], words: int) -> tuple[int, Array]:
    """The offset of the field that points to such a type in most objects, and its value in each.

    That is 0 where it does not. Of fields that are as good, it takes the first.
    """
    tried = objects[objects != 0]
    tried = tried[:: len(tried) // MOST_TRIED + 1]
    matches = have_type(fields(tried, 0, words).reshape(-1), is_wanted).reshape(words, -1)
    offset = int(matches.sum(axis=1).argmax()) * WORD
    (found,) = fields(objects, offset)
    return offset, np.where(have_type(found, is_wanted), found, 0)


def items(starts: Array, ends: Array, item_bytes: int) -> tuple[Array, Array]:
    """For every item of some vectors: its vector's position, and its own address."""
    counts = (ends - starts) // item_bytes
    counts[(counts < 0) | (counts > MOST_ITEMS) | ~are_pointers(starts)] = 0
    owners = np.repeat(np.arange(len(starts)), counts)
    numbers = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    return owners, starts[owners] + numbers * item_bytes


def use_counts(control_blocks: Array) -> Array:
    """Of `std::shared_ptr`s, as libstdc++ keeps them."""
    counts: Array = fields(control_blocks, WORD)[0] & 2**32 - 1
    return counts
