"""Tells which storages of a capture did not exist at an earlier one."""

import numpy as np

from heapgraph.capture.process import Capture
from heapgraph.capture.pytorch.finder import TensorFinder
from heapgraph.graph.schema import Array

Extent = tuple[str, int, int]


def _extents(capture: Capture) -> list[Extent]:
    devices = capture.graph.facts.devices
    return [(devices[d], start, size) for d, start, size, _ in capture.graph.storages.tolist()]


def _identities(capture: Capture) -> list[tuple[int, int]]:
    """Pairs of a storage's row and the address of a StorageImpl that uses it."""
    graph = capture.graph
    pairs: list[tuple[int, int]] = []
    for finder in capture.finders:
        if isinstance(finder, TensorFinder):
            rows = finder._rows[finder._rows[:, 2] != 0]
            nodes = rows[:, 1].astype(np.int32)
            identities = np.repeat(rows[:, 2], graph.indptr[nodes + 1] - graph.indptr[nodes])
            targets = graph.indices[graph.edges_of(nodes)] - graph.first_storage
            used = targets >= 0
            pairs += zip(targets[used].tolist(), identities[used].tolist(), strict=True)
    return pairs


def _pinned(capture: Capture) -> set[int]:
    finders = (finder for finder in capture.finders if isinstance(finder, TensorFinder))
    return {address for f in finders if f._pins for address in f._pins.addresses.tolist()}


def born_since(later: Capture, earlier: Capture) -> Array:
    """The storage nodes of `later` that are new.

    An allocator gives a new storage the bytes of one just freed, but the earlier capture pins the
    identities that it saw. Memory that has no pinned identity is matched by address and size.
    """
    pinned, now, then = _pinned(earlier), _extents(later), _extents(earlier)
    vouched = {row for row, identity in _identities(earlier) if identity in pinned}
    extents = {extent for row, extent in enumerate(then) if row not in vouched}
    is_old = np.array([extent in extents for extent in now], bool)

    # What was a tensor's may now be held through its storage alone.
    has_tensor, known = np.zeros(len(now), bool), set(then)
    for row, identity in _identities(later):
        has_tensor[row] = True
        is_old[row] |= identity in pinned
    is_old |= ~has_tensor & np.array([extent in known for extent in now], bool)
    return (np.flatnonzero(~is_old) + later.graph.first_storage).astype(np.int32)
