"""Says which objects hold things that cannot be read."""

import numpy as np

from heapgraph.analysis import naming
from heapgraph.analysis.heap import Heap
from heapgraph.analysis.paths import RetainingPath
from heapgraph.graph.schema import Array, Trait

MOST_SUSPECTS = 3
MEANINGS = {
    "CopySlices": "an in-place change of a view (CopySlices)",
    "Future": "a torch future",
    "Reducer": "DistributedDataParallel's reducer",
    "ScriptModule": "a TorchScript module",
}


def _by_meaning(heap: Heap, nodes: Array) -> dict[str, Array]:
    types = heap.graph.type_of(nodes)
    groups = {}
    for first in np.unique(types, return_index=True)[1].tolist():
        name = naming.type_name(heap, int(nodes[first]))
        groups[MEANINGS.get(name, f"a {name}")] = nodes[types == types[first]]
    return dict(sorted(groups.items()))


def _unreadable(heap: Heap) -> Array:
    nodes = heap.graph.nodes_with(Trait.INCOMPLETE)
    shown: Array = nodes[heap.visible[nodes]]
    return shown


def more_may_be_held(heap: Heap, among: Array | None = None) -> list[str]:
    """A note for each kind of unreadable object among these nodes, or in the whole heap."""
    graph = heap.graph
    nodes = _unreadable(heap) if among is None else among[graph.has_trait(among, Trait.INCOMPLETE)]
    return [
        f"More memory may be held by {meaning}, which cannot be read."
        for meaning in _by_meaning(heap, nodes)
    ]


def suspects(heap: Heap) -> list[str]:
    """Notes on what an unknown native holder of a tensor could be."""
    notes = []
    for meaning, nodes in _by_meaning(heap, _unreadable(heap)).items():
        ways = [RetainingPath(heap, *heap.way_to(node)) for node in nodes[:50].tolist()]
        place = min((way._expression() for way in ways), key=lambda text: (len(text), text))
        others = f", one of {len(nodes):,}" if len(nodes) > 1 else ""
        notes.append(f"The native holder may be {meaning}: {place}{others}.")
    return notes[:MOST_SUSPECTS]
