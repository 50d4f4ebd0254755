"""Records what the weak references of weak containers refer to. The walk has no edge for that."""

import weakref

import numpy as np

from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array, TypeColumn
from heapgraph.graph.sets import is_among
from heapgraph.system.cpython import WEAKREF_REFERENT
from heapgraph.system.memory import fields


def _reference_types() -> list[int]:
    """List the addresses of `weakref.ref` and of all its subclasses."""
    found: list[type] = [weakref.ref]
    for each in found:  # grows as subclasses are met
        found += type.__subclasses__(each)
    return list(map(id, found))


def find(graph: Graph) -> Array:
    """Build the table `weak_references`, of those that have a callback and a living referent."""
    is_reference = is_among(graph.types[:, TypeColumn.ADDRESS], _reference_types())
    nodes = graph.nodes_of_types(is_reference)
    nodes = nodes[graph.indptr[nodes + 1] > graph.indptr[nodes]]  # a bare one has no edge
    (addresses,) = fields(graph.addresses(nodes).astype(np.int64), WEAKREF_REFERENT)
    referents = graph.nodes_at(addresses)
    is_alive = (referents >= 0) & (addresses != id(None))
    return np.column_stack([nodes[is_alive], referents[is_alive]]).astype(np.int64)
