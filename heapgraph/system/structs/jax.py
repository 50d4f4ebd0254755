"""Reads from a JAX array's C++ part what the API cannot tell without waiting or making objects.

Nothing is assumed of the layout but that each field lies near the start of its object.
"""

import numpy as np

from heapgraph.graph.schema import Array
from heapgraph.graph.sets import appended, distinct, groups, is_among
from heapgraph.system.cxx.objects import have_type, items, pointers_to, use_counts
from heapgraph.system.memory import WORD, are_pointers, fields

HEAD_WORDS = 24  # of an object, within which a field lies
MAX_TRIED = 8  # arrays, in which a field is looked for
POINTER_BYTES = 2 * WORD  # of a shared pointer
MAX_SHARDS = MAX_VECTOR_BYTES = 2**16  # more means that a field is not the one looked for
RUNTIME_ARRAY, BUFFER = "N3xla4ifrt9PjRtArrayE", "N3xla10PjRtBufferE"
EXPORTED_ARRAY = 0  # the offset of the array in the context of a DLPack export


def runtime_arrays(arrays: Array) -> Array:
    """Return the address of each array's `ifrt::PjRtArray`; 0 for none, as after `delete()`."""
    return pointers_to(arrays, RUNTIME_ARRAY.__eq__, HEAD_WORDS)[1]


def _vector_items(runtime: Array, offset: int) -> tuple[Array, Array]:
    """List the pointers in an inlined vector of each object: its position, and their addresses."""
    # Such a vector starts with twice its length, plus one if its items are elsewhere.
    tagged, elsewhere = fields(runtime, offset, 2)
    starts = np.where(tagged & 1, elsewhere, runtime + offset + WORD)
    counts = np.where((tagged > 0) & (tagged < 2 * MAX_SHARDS), tagged >> 1, 0)
    return items(starts, starts + counts * POINTER_BYTES, POINTER_BYTES)


def buffers_of(runtime: Array, exported: Array) -> tuple[Array, Array, Array]:
    """Find the shards of some runtime arrays.

    Returns each shard's array as a position, its `PjRtBuffer`, and whether that has unknown
    holders.

    `exported` has an array's position for each Python buffer of it, which is a known holder.
    """
    present = distinct(runtime[runtime != 0])
    for offset in range(WORD, HEAD_WORDS * WORD, WORD):
        _, places = _vector_items(present[:MAX_TRIED], offset)
        if 0 < len(places) < MAX_SHARDS and have_type(fields(places, 0)[0], BUFFER.__eq__).all():
            _, places = _vector_items(appended(present, runtime[exported]), offset)
            _, controls = fields(places, 0, 2)
            order, bounds = groups(controls)
            controls = controls[order[bounds[:-1]]]
            shared = controls[use_counts(controls) > np.diff(bounds)]
            owners, places = _vector_items(runtime, offset)
            buffers, controls = fields(places, 0, 2)
            return owners, buffers, is_among(controls, shared)
    return np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, bool)


def inner_arrays(arrays: Array) -> tuple[Array, Array]:
    """Find the arrays that others keep for their shards, as pairs of positions: owner and kept.

    `arrays` is ascending. The kept ones are in a field, or in a vector.
    """
    words = fields(arrays, 0, HEAD_WORDS).T
    owners, columns = np.nonzero(are_pointers(words))
    kept = words[owners, columns]
    starts, ends, limits = (words[:, at : at + HEAD_WORDS - 2] for at in range(3))
    is_vector = are_pointers(starts) & (starts < ends) & (ends == limits)
    is_vector &= ends - starts < MAX_VECTOR_BYTES
    vectors, places = items(starts[is_vector], ends[is_vector], WORD)
    owners = appended(owners, np.nonzero(is_vector)[0][vectors])
    kept = appended(kept, fields(places, 0)[0])
    is_array = is_among(kept, arrays) & (kept != arrays[owners])
    return owners[is_array], np.searchsorted(arrays, kept[is_array])
