"""Keeps what a search of native memory finds from passing for growth, if one side had none."""

import numpy as np

from heapgraph._wording import format_bytes
from heapgraph.analysis.index.heap import Heap
from heapgraph.graph._labels import marked_ancestors
from heapgraph.graph.schema import Array, ExtraFlag, NodeFlagColumn, SearchOutcome, Trait
from heapgraph.graph.search import ids
from heapgraph.graph.sets import is_among


def unseen_by(heap: Heap, other: Heap) -> Array:
    """Find the nodes of `heap` that only a native search sees, if `other` was taken without one."""
    facts, flags = other.graph.facts, heap.graph.node_flags
    if facts.search not in (SearchOutcome.NEEDLESS, SearchOutcome.OMITTED):
        return ids()
    is_searched = flags[:, NodeFlagColumn.FLAGS] & ExtraFlag.SEARCHED != 0
    nodes: Array = flags[is_searched, NodeFlagColumn.NODE].astype(np.int32)
    nodes = nodes[heap.visible[nodes]]
    if facts.search == SearchOutcome.OMITTED or not len(nodes):
        return nodes
    # An opaque holder, or a device's block that no tensor explains, would have caused a search.
    tree, at = heap.path_tree(nodes)
    is_opaque = heap.graph.has_trait(tree.nodes, Trait.INCOMPLETE)
    nodes = nodes[marked_ancestors(tree.parents, is_opaque, True)[at] < 0]
    accounted = [heap.memory.storages(device) for device in facts.allocators]
    return nodes[~is_among(nodes, np.concatenate([ids(), *accounted]))]


def left_out_notes(heap: Heap, unseen: Array, side: str) -> list[str]:
    """Write a note on the memory that only the "earlier" or the "later" snapshot could see."""
    if not (nbytes := heap.memory.bytes_of(unseen)):
        return []
    return [
        f"Only the {side} snapshot searched native memory, so the {format_bytes(nbytes)} that this "
        "found is left out. Take both with native=True to compare it."
    ]
