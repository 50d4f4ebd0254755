"""Follows Arrow's shared pointers from tables and arrays down to their buffers.

The offsets are those of Arrow's C++ headers under libstdc++. Every pointer is checked by the type
information of what it leads to, so another layout gives a count of failures, not wrong buffers.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from heapgraph.adapters.cpp import fields, have_type, items, use_counts
from heapgraph.capture.findings import table
from heapgraph.graph.arrays import rows_of
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import appended, combined, distinct, groups, is_among, positions_in

POINTER_BYTES = 16  # of a shared pointer: the object, and its control block
BOXED_COLUMNS = (56, 96)  # where a batch may have its cache of arrays: a mutex can come first


class Kind(IntEnum):
    TABLE = 0
    BATCH = 1
    COLUMN = 2
    ARRAY = 3
    DATA = 4
    BUFFER = 5


class Field(NamedTuple):
    offset: int
    kind: Kind  # of what it points to
    is_vector: bool


FIELDS = {
    Kind.TABLE: [Field(32, Kind.COLUMN, True)],
    Kind.BATCH: [Field(32, Kind.DATA, True)],
    Kind.COLUMN: [Field(0, Kind.ARRAY, True)],
    Kind.ARRAY: [Field(8, Kind.DATA, False)],
    Kind.DATA: [
        Field(40, Kind.BUFFER, True),
        Field(64, Kind.DATA, True),
        Field(88, Kind.DATA, False),
    ],
    Kind.BUFFER: [Field(48, Kind.BUFFER, False)],  # the one that it is a slice of
}
TYPES = {
    Kind.TABLE: "N5arrow11SimpleTableE",
    Kind.BATCH: "N5arrow17SimpleRecordBatchE",
    Kind.ARRAY: "N5arrow5ArrayE",
    Kind.BUFFER: "N5arrow6BufferE",
}
UNTYPED = {Kind.COLUMN: "N5arrow12ChunkedArrayE", Kind.DATA: "N5arrow9ArrayDataE"}


class Structure(NamedTuple):
    """Each pair of a starting pointer and a whole buffer under it."""

    starts: Array  # positions among the starting pointers
    buffers: Array  # addresses
    shared: Array  # the buffers that something else holds too
    failures: int


def _are_of_kind(kind: Kind, objects: Array, controls: Array) -> Array:
    """A type without virtual functions is named in that of its control block."""
    if kind in UNTYPED:
        return have_type(controls, lambda name: UNTYPED[kind] in name)
    return have_type(objects, TYPES[kind].__eq__)


def _pointers_in(objects: Array, field: Field) -> Array:
    """Rows of the object, the place of a pointer in it, and the kind of its target."""
    owners, places = np.arange(len(objects)), objects + field.offset
    if field.is_vector:
        starts, ends = fields(objects, field.offset, 2)
        owners, places = items(starts, ends, POINTER_BYTES)
    return np.column_stack([objects[owners], places, np.full(len(places), field.kind)])


def _boxed_columns(batches: Array) -> list[Array]:
    def lengths(offset: int) -> Array:
        starts, ends = fields(batches, offset, 2)
        return np.array(ends - starts)

    matches = (at for at in BOXED_COLUMNS if (lengths(at) == lengths(32)).all())
    return [_pointers_in(batches, Field(at, Kind.ARRAY, True)) for at in matches][:1]


def _all_pointers(places: Array, kinds: Array) -> tuple[Array, int]:
    """Rows of source, target, control block and kind; and how many pointers failed their check.

    The source of the nth starting pointer is -1 - n.
    """
    waiting = np.column_stack([-1 - np.arange(len(places)), places, kinds])
    found, seen, failures = [table([], 4)], np.empty(0, np.int64), 0
    while len(waiting):
        following = [table([], 3)]
        for kind in Kind:
            sources, places, _ = waiting[waiting[:, 2] == kind].T
            objects, controls = fields(places, 0, 2)
            is_valid = _are_of_kind(kind, objects, controls)
            failures += int((~is_valid & (objects != 0)).sum())
            found.append(
                np.column_stack([sources, objects, controls, np.full_like(objects, kind)])[is_valid]
            )
            new = distinct(objects[is_valid & ~is_among(objects, seen)])
            seen = appended(seen, new)
            following += [_pointers_in(new, field) for field in FIELDS[kind]]
            following += _boxed_columns(new) if kind is Kind.BATCH else []
        waiting = np.concatenate(following)
    return np.concatenate(found), failures


class _Pointers:
    """The pointers by source, for following them from many objects at once."""

    def __init__(self, sources: Array, targets: Array) -> None:
        order, self._bounds = groups(sources)
        self._sources, self._targets = sources[order[self._bounds[:-1]]], targets[order]

    def has_any(self, objects: Array) -> Array:
        return positions_in(self._sources, objects) >= 0

    def below(self, starts: Array) -> tuple[Array, Array]:
        """Pairs of a position among the starts, and an object at or under that start."""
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


def read_structure(places: Array, kinds: Array) -> Structure:
    """Start from the shared pointers at these addresses, whose targets are of these kinds."""
    rows, failures = _all_pointers(places, kinds)
    sources, targets, controls, kinds = rows.T
    pointers = _Pointers(sources, targets)
    whole = targets[(kinds == Kind.BUFFER) & ~pointers.has_any(targets)]
    starts, objects = pointers.below(-1 - np.arange(len(places)))
    is_buffer = is_among(objects, whole)

    # A nested array caches its children in places of its own, so counts prove nothing there.
    arrays = distinct(targets[kinds == Kind.ARRAY])
    nested = arrays[~have_type(arrays, "N5arrow9FlatArrayE".__eq__)]
    _, in_nested = pointers.below(fields(nested, FIELDS[Kind.ARRAY][0].offset)[0])
    order, bounds = groups(controls)
    firsts = order[bounds[:-1]]
    lacking = targets[firsts[use_counts(controls[firsts]) > np.diff(bounds)]]
    _, shared = pointers.below(lacking[~is_among(lacking, in_nested)])
    return Structure(starts[is_buffer], objects[is_buffer], shared, failures)
