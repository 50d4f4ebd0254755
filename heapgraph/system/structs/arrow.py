"""The layout of Arrow's C++ objects, from its tables and arrays down to their buffers.

The offsets are those of Arrow's C++ headers under libstdc++. Every pointer is checked by the type
information of what it leads to, so another layout gives a count of failures, not wrong buffers.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from heapgraph.graph.arrays import rows_of
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import appended, combined, distinct, groups, is_among, positions_in
from heapgraph.graph.tables import table
from heapgraph.system import cpython
from heapgraph.system.cxx.objects import have_type, items, use_counts
from heapgraph.system.memory import bytes_at, fields

POINTER_BYTES = 16  # of a shared pointer: the object, and its control block
# Offsets in bytes.
PYTHON_POINTER = cpython.HEADER + 16  # in pyarrow's objects: after weak references and methods
COLUMNS = 32  # in a table or a batch
BOXED_COLUMNS = (56, 96)  # where a batch may have its cache of arrays: a mutex can come first
CHUNKS = 0  # in a chunked array
ARRAY_DATA = 8  # in an array
BUFFERS, CHILDREN, DICTIONARY = 40, 64, 88  # in an ArrayData
FLAGS = 8  # in a buffer, followed by its data, size and capacity
PARENT, LENDERS = 48, 80  # in a buffer: the one that it is a slice of; a subclass's first fields
IS_CPU = 0x100  # among those flags


class ArrowKind(IntEnum):
    """The C++ classes that lie between pyarrow's objects and their memory."""

    TABLE = 0
    BATCH = 1
    COLUMN = 2
    ARRAY = 3
    DATA = 4
    BUFFER = 5


class PointerField(NamedTuple):
    """A field that is one `shared_ptr`, or a vector of them."""

    offset: int
    kind: ArrowKind  # of what it points to
    is_vector: bool = False


FIELDS = {
    ArrowKind.TABLE: [PointerField(COLUMNS, ArrowKind.COLUMN, is_vector=True)],
    ArrowKind.BATCH: [PointerField(COLUMNS, ArrowKind.DATA, is_vector=True)],
    ArrowKind.COLUMN: [PointerField(CHUNKS, ArrowKind.ARRAY, is_vector=True)],
    ArrowKind.ARRAY: [PointerField(ARRAY_DATA, ArrowKind.DATA)],
    ArrowKind.DATA: [
        PointerField(BUFFERS, ArrowKind.BUFFER, is_vector=True),
        PointerField(CHILDREN, ArrowKind.DATA, is_vector=True),
        PointerField(DICTIONARY, ArrowKind.DATA),
    ],
    ArrowKind.BUFFER: [PointerField(PARENT, ArrowKind.BUFFER)],
}
TYPES = {
    ArrowKind.TABLE: "N5arrow11SimpleTableE",
    ArrowKind.BATCH: "N5arrow17SimpleRecordBatchE",
    ArrowKind.ARRAY: "N5arrow5ArrayE",
    ArrowKind.BUFFER: "N5arrow6BufferE",
}
# These have no virtual functions, but their control blocks' types name them.
UNTYPED = {ArrowKind.COLUMN: "N5arrow12ChunkedArrayE", ArrowKind.DATA: "N5arrow9ArrayDataE"}
POOLED, OWNING = "N5arrow10PoolBufferE", ("StlStringBuffer", "MemoryMap6Region")
CAPSULES = {b"arrow::Buffer": ArrowKind.BUFFER, b"arrow::Array": ArrowKind.ARRAY}
CAPSULE_NAME_WORDS = 2


class ReachedBuffers(NamedTuple):
    """Each pair of a starting pointer and a whole buffer under it."""

    starts: Array  # positions among the starting pointers
    buffers: Array  # addresses
    shared: Array  # the buffers that something else holds too
    failures: int  # pointers that did not lead to the expected type


class UnreadPointerColumn(IntEnum):
    """The columns of a table of `shared_ptr`s that have yet to be read."""

    SOURCE = 0
    ADDRESS = 1
    KIND = 2


class SharedPointerColumn(IntEnum):
    """The columns of a table of `shared_ptr`s that have been read."""

    SOURCE = 0
    TARGET = 1
    CONTROL_BLOCK = 2
    KIND = 3


def _are_of_kind(kind: ArrowKind, objects: Array, controls: Array) -> Array:
    """Return whether each `shared_ptr`, given as object and control block, leads to this kind."""
    if kind in UNTYPED:
        return have_type(controls, lambda name: UNTYPED[kind] in name)
    return have_type(objects, TYPES[kind].__eq__)


def _pointers_in(objects: Array, field: PointerField) -> Array:
    """Return a row of `UnreadPointerColumn` for each pointer in one field of some objects."""
    owners, places = np.arange(len(objects)), objects + field.offset
    if field.is_vector:
        starts, ends = fields(objects, field.offset, 2)
        owners, places = items(starts, ends, POINTER_BYTES)
    return np.column_stack([objects[owners], places, np.full(len(places), field.kind)])


def _cached_array_pointers(batches: Array) -> Array:
    """Return rows of `UnreadPointerColumn` for the arrays that record batches have cached."""
    lengths = np.subtract(*fields(batches, COLUMNS, 2))
    for offset in BOXED_COLUMNS:
        if (np.subtract(*fields(batches, offset, 2)) == lengths).all():
            return _pointers_in(batches, PointerField(offset, ArrowKind.ARRAY, is_vector=True))
    return table([], UnreadPointerColumn)


def pointers_in_capsules(nodes: Array, capsules: Array) -> Iterator[Array]:
    """Yield tables of `UnreadPointerColumn` for the capsules, such as pandas', that are Arrow's."""
    pointers, names = fields(capsules, cpython.CAPSULE_POINTER, 2)
    for name in distinct(names).tolist():
        kind = CAPSULES.get(bytes_at(name, CAPSULE_NAME_WORDS).partition(b"\0")[0])
        if kind is not None:
            yield np.column_stack([nodes, pointers, np.full_like(nodes, kind)])[names == name]


def _all_pointers(places: Array, kinds: Array) -> tuple[Array, int]:
    """Follow some `shared_ptr`s, and all under them, into a table of `SharedPointerColumn`.

    Also returns how many pointers failed their check.

    The source of the nth starting pointer is -1 - n.
    """
    waiting = np.column_stack([-1 - np.arange(len(places)), places, kinds])
    found, seen, failures = [table([], SharedPointerColumn)], np.empty(0, np.int64), 0
    while len(waiting):
        following = [table([], UnreadPointerColumn)]
        for kind in ArrowKind:
            sources, places, _ = waiting[waiting[:, UnreadPointerColumn.KIND] == kind].T
            objects, controls = fields(places, 0, 2)
            is_valid = _are_of_kind(kind, objects, controls)
            failures += int((~is_valid & (objects != 0)).sum())
            rows = np.column_stack([sources, objects, controls, np.full_like(objects, kind)])
            found.append(rows[is_valid])
            new = distinct(objects[is_valid & ~is_among(objects, seen)])
            seen = appended(seen, new)
            following += [_pointers_in(new, field) for field in FIELDS[kind]]
            if kind is ArrowKind.BATCH:
                following.append(_cached_array_pointers(new))
        waiting = np.concatenate(following)
    return np.concatenate(found), failures


class _PointerIndex:
    """Pointers grouped by their source, for following them from many objects at once."""

    def __init__(self, sources: Array, targets: Array) -> None:
        order, self._bounds = groups(sources)
        self._sources, self._targets = sources[order[self._bounds[:-1]]], targets[order]

    def have_pointers(self, objects: Array) -> Array:
        """Return whether each object is the source of any pointer."""
        return positions_in(self._sources, objects) >= 0

    def reachable_from(self, starts: Array) -> tuple[Array, Array]:
        """Return pairs of a position in `starts`, and an object that this start is or leads to."""
        origins, objects, found = np.arange(len(starts)), starts, []
        for _ in range(len(self._sources) + 1):
            found.append((origins, objects))
            at = positions_in(self._sources, objects)
            origins, at = origins[at >= 0], at[at >= 0]
            if not len(at):
                break
            origins = np.repeat(origins, np.diff(self._bounds)[at])
            origins, objects = _distinct_pairs(origins, self._targets[rows_of(self._bounds, at)])
        return _distinct_pairs(*map(np.concatenate, zip(*found, strict=True)))


def _distinct_pairs(firsts: Array, seconds: Array) -> tuple[Array, Array]:
    order, bounds = groups(combined(firsts, seconds))
    return firsts[order[bounds[:-1]]], seconds[order[bounds[:-1]]]


def find_buffers(places: Array, kinds: Array) -> ReachedBuffers:
    """Find the buffers under the `shared_ptr`s at some addresses, given their targets' kinds."""
    rows, failures = _all_pointers(places, kinds)
    sources, targets, controls, kinds = rows.T
    pointers = _PointerIndex(sources, targets)
    whole = targets[(kinds == ArrowKind.BUFFER) & ~pointers.have_pointers(targets)]
    starts, objects = pointers.reachable_from(-1 - np.arange(len(places)))
    is_buffer = is_among(objects, whole)

    # A nested array caches its children in places of its own, so counts prove nothing there.
    arrays = distinct(targets[kinds == ArrowKind.ARRAY])
    nested = arrays[~have_type(arrays, "N5arrow9FlatArrayE".__eq__)]
    _, in_nested = pointers.reachable_from(fields(nested, ARRAY_DATA)[0])
    order, bounds = groups(controls)
    firsts = order[bounds[:-1]]
    lacking = targets[firsts[use_counts(controls[firsts]) > np.diff(bounds)]]
    _, shared = pointers.reachable_from(lacking[~is_among(lacking, in_nested)])
    return ReachedBuffers(starts[is_buffer], objects[is_buffer], shared, failures)


def buffer_extents(buffers: Array) -> tuple[Array, Array, Array, Array]:
    """Read the address and the bytes in host memory of the data of each `arrow::Buffer`.

    Also returns whether that data is from a memory pool, and whether the buffer owns it.
    """
    flags, data, size, capacity = fields(buffers, FLAGS, 4)
    is_pooled = have_type(buffers, POOLED.__eq__)
    is_owned = is_pooled | have_type(buffers, lambda name: any(n in name for n in OWNING))
    nbytes = np.where(flags & IS_CPU, np.where(is_pooled, capacity, size), 0)
    return data, nbytes, is_pooled, is_owned
