"""A path as the algorithms pass it around: ids only."""

from dataclasses import dataclass

import numpy as np

from heapgraph.analysis.index.heap import Heap
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import distinct


@dataclass(frozen=True, eq=False)
class Path:
    """A chain of edges from a root, which may stand for many like chains."""

    root: int
    edges: Array
    mark: int | None = None  # the edge to drop
    count: int = 1  # of the paths with this fingerprint, which this one stands for
    sibling: Array | None = None  # the edges of another of those, to tell which indices differ
    loop_length: int = 0  # the number of edges, from the first on, that lead back to the root
    holder: int | None = None  # equal for the paths of an answer that lead through like marks
    marks: int = 1  # how many references of the cut are like the marked one
    ends_in_weak_key: bool = False  # the target is under its end in a weak dictionary


def path_for_all(heap: Heap, nodes: Array, via: Array) -> Path:
    """Build one path that stands for several nodes held alike.

    It leads to the first of those of the commonest type.
    """
    nodes = distinct(nodes)
    nodes = nodes[np.argsort(via[nodes], kind="stable")]
    types = heap.graph.type_of(nodes)
    root, edges = heap.path_to(int(nodes[np.bincount(types)[types].argmax()]), via)
    sibling = None
    if len(nodes) > 1:
        tree, at = heap.path_tree(nodes, via)
        sibling = tree.edges_from(int(at[tree.most_apart(at)]))[::-1]
    return Path(root, edges, count=len(nodes), sibling=sibling)
