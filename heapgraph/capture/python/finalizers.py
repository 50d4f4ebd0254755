"""Gives what a `weakref.finalize` keeps to the object that it watches.

A registry holds each finalizer's function and arguments, but only until the watched object is
freed. An edge from that object says the same, and makes `freed_bytes` include them. The collector
is blind to the edge, as it should be: a finalizer that refers to its own object never runs.
"""

import numpy as np

from heapgraph.capture.builder import GraphBuilder
from heapgraph.capture.walked import TraitRule, node_of
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import KEYED, Array, Kind, Trait, kinds
from heapgraph.graph.sets import distinct, is_among
from heapgraph.system.cpython import finalizer_record_type, finalizer_registry

RULE = TraitRule(finalizer_record_type(), Trait.FINALIZER)
# How far a finalizer is searched for a reference to its own object.
MAX_STEPS, MAX_EDGES_OF_ONE, MAX_EDGES = 6, 64, 2**20


def find(graph: Graph) -> tuple[Array, Array]:
    """Return the nodes of the finalizers' records, and the node of the object that each watches."""
    records = list(finalizer_registry().values())
    nodes = graph.nodes_at(id(each) for record in records for each in (record, record.weakref()))
    found, watched = nodes[::2], nodes[1::2]
    is_known = (found >= 0) & (watched >= 0) & graph.has_trait(found, Trait.FINALIZER)
    return found[is_known], watched[is_known]


def _keep_own_object(graph: Graph, records: Array, watched: Array) -> Array:
    """Return which records reach their watched object in a few steps, through no module."""
    of_modules = graph.edges_of(graph.nodes_with(Trait.MODULE))
    namespaces = graph.indices[of_modules[graph.is_kind(of_modules, kinds(Kind.NAMESPACE))]]
    keeps = np.zeros(len(records), bool)
    origins, nodes = np.arange(len(records)), records
    for _ in range(MAX_STEPS):
        degrees = graph.indptr[nodes + 1] - graph.indptr[nodes]
        is_open = ~graph.has_trait(nodes, Trait.MODULE | Trait.CLASS) & ~is_among(nodes, namespaces)
        is_open &= ~keeps[origins] & (degrees <= MAX_EDGES_OF_ONE)
        is_open &= np.cumsum(np.where(is_open, degrees, 0)) <= MAX_EDGES
        origins = np.repeat(origins[is_open], degrees[is_open])
        pairs = distinct(origins << 32 | graph.indices[graph.edges_of(nodes[is_open])])
        origins, nodes = pairs >> 32, pairs & 0xFFFFFFFF
        keeps[origins[nodes == watched[origins]]] = True
    return keeps


def move_to_watched_objects(builder: GraphBuilder, records: Array, watched: Array) -> None:
    """Make each `weakref.finalize` belong to the object that it watches, and not to the registry.

    One that plainly keeps its own object stays, since the registry is then the clearer culprit.
    """
    graph = builder.view()
    registry = node_of(graph, finalizer_registry())
    if registry < 0 or not len(records):
        return
    moved = ~_keep_own_object(graph, records, watched)
    records, watched = records[moved], watched[moved]
    entries = graph.edges_of(np.array([registry]))
    entries = entries[graph.is_kind(entries, KEYED) & is_among(graph.indices[entries], records)]
    is_registered = is_among(records, graph.indices[entries])
    graph.indices[entries] = graph.indices[entries - 1]  # the entry now leads only to its key
    name = builder.name(Kind.NATIVE, "weakref.finalize")
    builder.add_edges(watched[is_registered], records[is_registered], name)
