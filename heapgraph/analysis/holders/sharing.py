"""Finds the memory that a holder shares, and another holder to name for it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from heapgraph._wording import PYTHON
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.index.dominance import dominates_by_dropping
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.paths.path import Path
from heapgraph.analysis.paths.reader import PathReader
from heapgraph.graph.schema import Array, Trait
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended
from heapgraph.results.holder import Sharing

MAX_STEPS_SEARCHED = 30
MAX_REFERRERS_TRIED = 10
OWNERS = Trait.MODEL | Trait.OPTIMIZER | Trait.TENSOR
MIN_SHARE = 0.05  # of a holder of objects; less is names and small numbers, which all share


class SharedNode(NamedTuple):
    """A node that several holders keep, and how the one that it is charged to has it."""

    node: int
    via: Array  # the paths by which holders are charged
    scope: int  # the holder's collection or object
    is_alone: bool  # the scope is the node's one name, so another name for the scope counts too


def sharing(attribution: Attribution, members: Array) -> Sharing:
    """Find the bytes that a holder shares, and who else holds its largest shared storage."""
    shared = members[attribution.is_shared[members]]
    if not len(shared):
        return Sharing()
    heap, first = attribution.heap, shared[0]
    storage, scope = int(attribution.storages[first]), int(attribution.scopes[first])
    held = SharedNode(storage, attribution.via, scope, attribution.is_lone_tensor[first])
    return Sharing(heap.memory.bytes_of(attribution.storages[shared]), _other_holder(heap, held))


def object_sharing(attribution: Attribution, objects: Array, scopes: Array) -> Sharing:
    """Find the bytes of `objects` that are also held from outside their `scopes`, and by whom."""
    heap, sizes = attribution.heap, attribution.heap.graph.size_of(objects)
    is_own = dominates_by_dropping(heap, scopes, objects)
    if is_own is None:
        is_own = attribution.dominance_above(objects).dominates(scopes, objects)
    shared = np.where(is_own, 0, sizes)
    if shared.sum() <= MIN_SHARE * sizes.sum():
        return Sharing()
    held = SharedNode(int(objects[shared.argmax()]), heap.via, int(scopes[shared.argmax()]), False)
    return Sharing({PYTHON: int(shared.sum())}, _other_holder(heap, held))


def _other_holder(heap: Heap, held: SharedNode) -> str | None:
    """Spell the path of another holder of a shared node, preferring a named one to a graph."""
    graph = heap.graph

    def plainest_first(path: Path) -> tuple[bool, bool, int]:
        in_graph = bool(graph.has_trait(graph.indices[path.edges], Trait.AUTOGRAD).any())
        return not len(path.edges), in_graph, len(path.edges)

    path = min(_other_paths(heap, held), key=plainest_first, default=None)
    if path is None:
        return None
    # The first model, optimizer or tensor on the path names it well enough.
    is_owner = graph.has_trait(graph.indices[path.edges], OWNERS)
    if is_owner.any():
        path = replace(path, edges=path.edges[: int(is_owner.argmax()) + 1])
    return PathReader(heap, path).expression()


def _other_paths(heap: Heap, held: SharedNode) -> Iterator[Path]:
    """Yield the paths that join a node's own without passing its holder, nearest the node first."""
    scope, (_, edges) = held.scope, heap.path_to(held.node, held.via)
    for edge in edges[::-1][:MAX_STEPS_SEARCHED].tolist():
        node = int(heap.graph.indices[edge])
        if node == scope and not held.is_alone:
            return
        if heap.root[node]:
            yield Path(node, ids())
        for other in heap.links.edges_into(ids(node), MAX_REFERRERS_TRIED).tolist():
            if other != edge and heap.visible[heap.sources[other]]:
                root, above = heap.path_to(int(heap.sources[other]), held.via)
                if scope != root and scope not in heap.graph.indices[above]:
                    yield Path(root, appended(above, other))
        if node == scope:
            return
