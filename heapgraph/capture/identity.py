"""Tells which storages of a capture did not exist at an earlier one."""

import numpy as np

from heapgraph._failures import PACKAGE
from heapgraph.capture.process import Capture
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array, Flag, Trait
from heapgraph.graph.sets import distinct, is_among

MAX_NESTING = 4  # from an object to a storage: its dict, a part or a view, an array
Extent = tuple[str, int, int]  # device, address and bytes


def _extents(capture: Capture) -> list[Extent]:
    """List the device, address and size of each storage of a capture."""
    devices = capture.graph.facts.devices
    return [(devices[d], start, size) for d, start, size, _ in capture.graph.storages.tolist()]


def _has_key_among(capture: Capture, wanted: Array) -> Array:
    """Return a mask of the capture's storages that have one of these keys."""
    nodes, keys = capture.keys.T
    mask = np.zeros(len(capture.graph.storages), bool)
    mask[nodes[is_among(keys, wanted)] - capture.graph.first_storage] = True
    return mask


def _own_storages(graph: Graph) -> Array:
    """Return the storages of the arrays in heapgraph's own objects, such as an earlier snapshot."""
    nodes, found = graph.nodes_with(Trait.HIDDEN), []
    for _ in range(MAX_NESTING):
        nodes = distinct(graph.indices[graph.edges_of(nodes)])
        found.append(nodes[nodes >= graph.first_storage])
        types, examples = np.unique(graph.type_of(nodes), return_index=True)
        is_ours = [graph.type_module(node).startswith(f"{PACKAGE}.") for node in nodes[examples]]
        is_open = is_among(graph.type_of(nodes), types[np.array(is_ours, bool)]) | graph.has_trait(
            nodes, Trait.ARRAY
        )
        nodes = nodes[is_open | (graph.flags[nodes] & Flag.NAMESPACE != 0)]
    return np.concatenate(found)


def storages_made_since(later: Capture, earlier: Capture) -> Array:
    """Return the storage nodes of `later` that are new, and not plainly heapgraph's own.

    An allocator gives a new storage the bytes of one just freed, but the earlier capture pins the
    keys that it saw. Memory that has no pinned key is matched by address and size.
    """
    pinned = np.concatenate([np.empty(0, np.int64), *(f.pinned() for f in earlier.finders)])
    now, then = _extents(later), _extents(earlier)
    was_pinned = _has_key_among(earlier, pinned)
    unpinned = {extent for extent, pin in zip(then, was_pinned, strict=True) if not pin}
    is_old = _has_key_among(later, pinned) | np.array([e in unpinned for e in now], bool)

    # What a tensor used may now be held by a numpy array alone, which has no key.
    _, keys = later.keys.T
    known, has_key = set(then), _has_key_among(later, keys)
    is_old |= ~has_key & np.array([extent in known for extent in now], bool)
    new = (np.flatnonzero(~is_old) + later.graph.first_storage).astype(np.int32)
    found: Array = new[~is_among(new, _own_storages(later.graph))]
    return found
