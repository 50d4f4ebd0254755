"""Reads Python objects from raw memory, where they may be freed or be no objects at all."""

import datetime
import gc

from heapgraph.graph.schema import Array
from heapgraph.system import cpython
from heapgraph.system._memory import find_words, gather, peek, words_at
from heapgraph.system.introspect import builtin_attribute
from heapgraph.system.memory import WORD, word_at

CAPSULE_TYPE = type(datetime.datetime_CAPI)
# Every memoryview has one of these, with the address, the exporter and the length of its memory.
MANAGED_BUFFER = type(gc.get_referents(memoryview(b""))[0])
VIEWED_MEMORY = cpython.HEADER + 2 * WORD


class _Plain:
    """A class without `__next__`, whose slot for that has a function that raises."""


def reference_counts_at(addresses: Array) -> Array:
    """Read the reference count of the object at each address."""
    found: Array = words_at(addresses) % 2**32
    return found


def header_at(address: int) -> tuple[bool, int]:
    """Return whether an address has a plausible reference count, and the type that follows it."""
    count, kind = peek(address, 2) or (0, 0)
    return 0 < count < cpython.MAX_REFERENCE_COUNT, kind


def is_live_object(address: int) -> bool:
    """Return whether an address has a reference count and a type, as a live object does."""
    has_count, kind = header_at(address)
    return has_count and header_at(header_at(kind)[1])[1] == id(type)


def types_at(addresses: Array) -> Array:
    """Read the address of the type of each object."""
    return words_at(addresses + cpython.OB_TYPE)


def are_objects(addresses: Array) -> Array:
    """Return whether each address has a type, whose metaclass's own type is `type`."""
    found: Array = types_at(types_at(types_at(addresses))) == id(type)
    return found


def are_live_objects(addresses: Array) -> Array:
    """Return whether each address has a type, and a reference count above 0."""
    found: Array = (reference_counts_at(addresses) > 0) & are_objects(addresses)
    return found


def are_iterator_types(types: Array) -> Array:
    """Return whether the type at each address has `__next__`."""
    slots = words_at(types + cpython.TP_ITERNEXT)
    found: Array = (slots != 0) & (slots != word_at(id(_Plain) + cpython.TP_ITERNEXT))
    return found


def instance_bytes(kind: type) -> int:
    """Return the size of a type's instances, without any items."""
    size: int = builtin_attribute(kind, type, "__basicsize__")
    return size


def deallocator_of(kind: type) -> int:
    """Return the address of the C function that frees a type's instances."""
    return word_at(id(kind) + cpython.TP_DEALLOC)


def has_traverse(kind: type) -> bool:
    """Return whether a type's instances report their references to the collector."""
    return word_at(id(kind) + cpython.TP_TRAVERSE) != 0


def have_destructors(capsules: Array) -> Array:
    """Return whether each capsule frees what it points to."""
    found: Array = words_at(capsules + cpython.CAPSULE_DESTRUCTOR) != 0
    return found


def mmap_extents(objects: Array) -> Array:
    """Read the address and length of each `mmap.mmap`. The address is 0 once it is closed."""
    return gather(objects + cpython.HEADER, 2)


def module_copies(variables: Array, dicts: Array) -> Array:
    """Return those of some dicts that are the saved namespace of a built-in module.

    `variables` has the ranges of the interpreter's static variables, among which are the modules'
    definitions. Its free lists have stale pointers too, but those stand beside no type.
    """
    places, found = find_words(variables, dicts).T
    copies: Array = found[types_at(types_at(places - cpython.M_COPY)) == id(type)]
    return copies
