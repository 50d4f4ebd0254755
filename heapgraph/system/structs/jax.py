"""Reads from an array's C++ part what JAX's API does not tell without waiting or making objects.

Nothing is assumed of the layout but that each field lies near the start of its object.
"""

import numpy as np

from heapgraph.adapters.cpp import are_pointers, fields, have_type, items, pointers_to, use_counts
from heapgraph.capture.native.rtti import WORD
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import appended, distinct, groups, is_among

HEAD_WORDS = 24
MOST_TRIED = 8  # arrays, in which a field is looked for
POINTER_BYTES = 2 * WORD  # of a shared pointer


def _is_runtime_array(name: str) -> bool:
    return name == "N3xla4ifrt9PjRtArrayE"


def _is_buffer(name: str) -> bool:
    return name == "N3xla10PjRtBufferE"


def runtime_arrays(arrays: Array) -> Array:
    """The address of each one's `ifrt::PjRtArray`; 0 if it has none, as after `delete()`."""
    return pointers_to(arrays, _is_runtime_array, HEAD_WORDS)[1]


def _vector_items(runtime: Array, offset: int) -> tuple[Array, Array]:
    """An inlined vector has twice its length, plus one if its items are elsewhere."""
    tagged, elsewhere = fields(runtime, offset, 2)
    starts = np.where(tagged & 1, elsewhere, runtime + offset + WORD)
    counts = np.where((tagged > 0) & (tagged < 2**17), tagged >> 1, 0)
    return items(starts, starts + counts * POINTER_BYTES, POINTER_BYTES)


def buffers_of(runtime: Array, exported: Array) -> tuple[Array, Array, Array]:
    """For each shard: its array's position, its `PjRtBuffer`, and whether that is shared.

    `exported` has an array's position for each Python buffer of it, which is a known holder.
    """
    present = distinct(runtime[runtime != 0])
    for offset in range(WORD, HEAD_WORDS * WORD, WORD):
        _, places = _vector_items(present[:MOST_TRIED], offset)
        if 0 < len(places) < 2**16 and have_type(fields(places, 0)[0], _is_buffer).all():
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
    """Pairs of an array's position, and that of an array which it keeps for one of its shards.

    `arrays` is ascending. The kept ones are in a field, or in a vector.
    """
    words = fields(arrays, 0, HEAD_WORDS).T
    owners, columns = np.nonzero(are_pointers(words))
    kept = words[owners, columns]
    starts, ends, limits = words[:, :-2], words[:, 1:-1], words[:, 2:]
    is_vector = are_pointers(starts) & (starts < ends) & (ends == limits) & (ends - starts < 2**16)
    vectors, places = items(starts[is_vector], ends[is_vector], WORD)
    owners = appended(owners, np.nonzero(is_vector)[0][vectors])
    kept = appended(kept, fields(places, 0)[0])
    is_array = is_among(kept, arrays) & (kept != arrays[owners])
    return owners[is_array], np.searchsorted(arrays, kept[is_array])
