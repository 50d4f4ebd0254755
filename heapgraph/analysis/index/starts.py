"""Chooses the object at which the path through a cycle starts."""

import zlib
from collections.abc import Set

import numpy as np

from heapgraph.analysis.index.plumbing import is_plumbing
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array, Trait
from heapgraph.graph.sets import distinct, positions_in


def start_keys(graph: Graph, nodes: Array, libraries: Set[str]) -> Array:
    """Return a sort key for each node, lowest for the one that a reader will most easily recognise.

    Ties go by the type's name, so that like cycles start alike wherever they lie in memory.
    """
    score = np.where(is_plumbing(graph, nodes), 8, 0)
    score[graph.has_trait(nodes, Trait.CONTAINER | Trait.TRACEBACK | Trait.AUTOGRAD)] += 4
    score[graph.has_trait(nodes, Trait.TENSOR | Trait.EXCEPTION)] += 2
    types = graph.type_of(nodes)
    present = distinct(types)
    by_type = [_type_key(graph.qualified_name(kind), libraries) for kind in present.tolist()]
    return (score << 33) + np.array(by_type, np.int64)[positions_in(present, types)]


def _type_key(name: str, libraries: Set[str]) -> int:
    """Return a sort key for a type: the program's, libraries', their private, then built-ins."""
    if "." not in name:
        group = 3
    elif name.partition(".")[0] in libraries:
        group = 2 if name.rpartition(".")[2].startswith("_") else 1
    else:
        group = 0
    return group << 32 | zlib.crc32(name.encode("utf-8", "replace"))
