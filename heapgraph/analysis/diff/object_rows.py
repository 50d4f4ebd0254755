"""Builds a diff's rows of Python objects: new ones, autograd nodes, and old ones that grew."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from heapgraph._wording import PYTHON
from heapgraph.analysis.diff.new_objects import MIN_BYTES, EnlargedGroup, NewObjects, ObjectGroup
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.listing import AUTOGRAD_NODE, make_holder
from heapgraph.analysis.holders.sharing import object_sharing
from heapgraph.analysis.host.resident import are_weighed_alike
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.paths.path import Path, path_for_all
from heapgraph.graph.schema import Array
from heapgraph.results.base import Lazy
from heapgraph.results.holder import Holder, Sharing, total_bytes

MIN_BYTES_BESIDE = 2**20  # for objects or autograd nodes to get a row beside those of tensor memory
MIN_OBJECTS = 4  # for growth outside a container to be worth a row


class ObjectRow(NamedTuple):
    """A holder whose Python objects have grown."""

    holder: Holder
    nodes: Array  # all that are new or larger
    weights: int  # the part of its growth that is native memory of extension objects


def shared_part(find: Callable[[], Sharing], gain: dict[str, int]) -> Sharing:
    """Return the bytes that a holder shares, capped on each device at its net gain."""
    found = find()
    return replace(found, nbytes={d: min(n, gain[d]) for d, n in found.nbytes.items() if d in gain})


def _grown_in_place(heap: Heap, key: int, group: EnlargedGroup) -> ObjectRow:
    """Build the row for objects that have themselves become larger."""
    path, nbytes = path_for_all(heap, group.nodes, heap.via), {PYTHON: group.nbytes}
    holder = make_holder(heap, path, count=0, nbytes=nbytes, fingerprint=key, objects=group.nodes)
    return ObjectRow(holder, group.nodes, group.weights)


def _replaced_weights(group: ObjectGroup, old: ObjectGroup | None, *, is_alike: bool) -> int:
    """Return the native bytes of the objects that a group has replaced.

    Unless the snapshots were weighed alike, each is taken to have weighed as much as a new one.
    """
    if old is None:
        return 0
    if is_alike:
        return old.weights
    return group.weights * min(len(old.heads), len(group.heads)) // len(group.heads)


def _grown_graph(
    heap: Heap, key: int, group: ObjectGroup, old: ObjectGroup | None, memory_grew: bool
) -> Holder | None:
    """Build a holder for added autograd nodes, which outlive backward(); None if they are few."""
    count = len(group.functions) - (len(old.functions) if old else 0)
    nbytes = group.nbytes - (old.nbytes if old else 0)
    if count < MIN_OBJECTS or nbytes < (MIN_BYTES_BESIDE if memory_grew else 1):
        return None
    root, edges = heap.path_to(int(group.functions[0]))
    sibling = heap.path_to(int(group.heads[-1]))[1] if len(group.heads) > 1 else None
    path = Path(root, edges, count=len(group.heads), sibling=sibling)
    return make_holder(
        heap,
        path,
        count=count,
        nbytes={PYTHON: nbytes},
        fingerprint=key,
        objects=group.heads,
        unit=AUTOGRAD_NODE,
    )


def grown_objects(
    later: Attribution, new: NewObjects, gone: NewObjects, memory_grew: bool
) -> list[ObjectRow]:
    """List the holders that gained Python objects, largest first.

    Tensors are left to the rows of memory, unless they bring none, as views of one do, or come
    with large objects.
    """
    # Without any more of them, tensors have only come to be reached by another path.
    more_tensors = not memory_grew and new.array_count > gone.array_count
    heap, is_alike = new.heap, are_weighed_alike(new.heap, gone.heap)
    grown = [_grown_in_place(heap, key, group) for key, group in new.grown_in_place().items()]
    found = new.by_fingerprint(0 if more_tensors else MIN_BYTES_BESIDE)
    before = gone.by_fingerprint(wanted=np.array(list(found), np.uint64))
    for key, group in found.items():
        old = before.get(key)
        has_more_nodes = new.function_count > gone.function_count
        if has_more_nodes and (row := _grown_graph(heap, key, group, old, memory_grew)):
            grown.append(ObjectRow(row, group.nodes, 0))
            continue
        is_heavy = group.plain_bytes - (old.plain_bytes if old else 0) >= MIN_BYTES_BESIDE
        if group.has_arrays and not is_heavy and not (more_tensors and group.is_entry):
            continue
        count = len(group.heads) - (len(old.heads) if old else 0)
        objects = group.objects - (old.objects if old else 0)
        weights = group.weights - _replaced_weights(group, old, is_alike=is_alike)
        nbytes = group.nbytes - group.weights + weights - (old.nbytes - old.weights if old else 0)
        is_much = objects >= MIN_OBJECTS or nbytes >= MIN_BYTES
        if nbytes > 0 and ((count > 0 and group.is_entry) or is_much):
            shared = partial(object_sharing, later, group.nodes, group.scopes)
            holder = make_holder(
                heap,
                path_for_all(heap, group.heads, heap.via),
                count=max(count, 0),
                nbytes={PYTHON: nbytes},
                fingerprint=key,
                objects=group.heads,
                shared=Lazy(partial(shared_part, shared, {PYTHON: nbytes})),
            )
            grown.append(ObjectRow(holder, group.nodes, max(weights, 0)))
    return sorted(grown, key=lambda row: -total_bytes(row.holder))
