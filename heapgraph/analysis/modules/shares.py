"""Gives each byte of the storages one role, and one module or none."""

from typing import NamedTuple

import numpy as np

from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.tensors import gradient_edges, parameters, wrapping
from heapgraph.analysis.models.makers import Makers
from heapgraph.analysis.models.tree import ModuleTree, edges_with_owners
from heapgraph.graph.places import follow
from heapgraph.graph.schema import (
    COMPILED_REGION,
    DICT_KEY,
    Array,
    OriginColumn,
    Phase,
    TensorColumn,
    Trait,
)
from heapgraph.graph.sets import appended, distinct, groups, is_among, positions_in
from heapgraph.libraries.table import Role

STATE_NESTING = 3  # of the containers in which an optimizer has a parameter's state


class Shares(NamedTuple):
    """A row for each part of a storage. One that several modules' tensors lie in has several."""

    storages: Array
    nbytes: Array
    roles: Array
    modules: Array  # or -1
    is_inferred: Array

    def where(self, is_wanted: Array) -> "Shares":
        return Shares(*(column[is_wanted] for column in self))


def shares(attribution: Attribution) -> Shares:
    """The rows add up to all the storages."""
    heap = attribution.heap
    owned, makers = _owned(heap), heap.derived(Makers)
    is_other = ~is_among(attribution.storages, owned.storages)
    storages, roles = attribution.storages[is_other], attribution.roles[is_other]
    rows = storages - heap.graph.first_storage
    is_recorded, modules = makers.origins[rows] >= 0, makers.modules[rows]
    # A graph saves its inputs too. One that has a name of its own is the user's, not a module's.
    is_computed = is_recorded & (modules >= 0) | makers.is_result[rows]
    is_compiled = makers.have(heap, OriginColumn.OPERATOR, COMPILED_REGION)
    is_computed |= (is_compiled & makers.have(heap, OriginColumn.PHASE, Phase.FORWARD))[rows]
    is_computed &= (roles == Role.PLAIN) | (roles == Role.ACTIVATIONS)
    roles = np.where(is_computed, Role.ACTIVATIONS, roles)
    modules = np.where(roles == Role.ACTIVATIONS, modules, -1)
    rest = storages, heap.memory.nbytes(storages), roles, modules, ~is_recorded & (modules >= 0)
    return Shares(*map(appended, owned, rest))


def _owned(heap: Heap) -> Shares:
    """The modules' parameters and buffers, and the parameters' gradients and optimizer state."""
    graph, tree = heap.graph, heap.derived(ModuleTree)
    module_of = np.full(graph.node_count, -1, np.int32)
    module_of[tree.tensors[::-1]] = tree.owners[::-1]
    tensors = distinct(tree.tensors)
    is_parameter = is_among(tensors, parameters(heap))
    gradients = gradient_edges(heap, tensors)
    state, keys = _optimizer_state(heap)
    claims = [  # the first on a tensor counts
        (tensors[is_parameter], tensors[is_parameter], Role.PARAMETERS),
        (tensors[~is_parameter], tensors[~is_parameter], Role.BUFFERS),
        (graph.indices[gradients], heap.sources[gradients], Role.GRADIENTS),
        (state[module_of[keys] >= 0], keys[module_of[keys] >= 0], Role.OPTIMIZER_STATE),
    ]
    roles, modules = np.full((2, graph.node_count), -1, np.int32)
    for claimed, owners, role in reversed(claims):
        roles[claimed], modules[claimed] = role, module_of[owners]

    # The tensors that use the storages directly may be inside wrappers.
    claimed = np.flatnonzero(roles >= 0).astype(np.int32)
    edges = wrapping(heap, claimed)
    is_storage = heap.memory.is_storage(graph.indices[edges])
    is_inner = np.zeros(graph.node_count, bool)
    is_inner[graph.indices[edges[~is_storage]]] = True
    inside, edges = heap.search(claimed, is_inner), distinct(edges[is_storage])
    users, storages = heap.sources[edges], graph.indices[edges]
    outer = inside.nodes[inside.tops()[inside.positions(users)]]
    sizes = appended(graph.tensors[:, TensorColumn.NBYTES], 0)
    nbytes = _split(heap, storages, sizes[positions_in(heap.memory.tensor_nodes, users)])
    return Shares(storages, nbytes, roles[outer], modules[outer], np.zeros(len(edges), bool))


def _split(heap: Heap, storages: Array, sizes: Array) -> Array:
    """Each storage's bytes, among the tensors in it by their sizes. The first gets what is over."""
    order, bounds = groups(storages)
    starts, weights = bounds[:-1], np.maximum(sizes[order], 1).astype(float)
    whole, nbytes = heap.memory.nbytes(storages[order]), np.zeros(len(storages), np.int64)
    if len(storages):
        totals = np.repeat(np.add.reduceat(weights, starts), np.diff(bounds))
        parts = np.floor(whole / totals * weights).astype(np.int64)
        parts[starts] += whole[starts] - np.add.reduceat(parts, starts)
        nbytes[order] = parts
    return nbytes


def _optimizer_state(heap: Heap) -> tuple[Array, Array]:
    """The tensors in the optimizers' dicts of state, and the parameter that each is under."""
    graph, optimizers = heap.graph, heap.graph.nodes_with(Trait.OPTIMIZER)
    edges = graph.edges_of(follow(graph, optimizers, heap.rules.optimizer_state))
    edges = edges[(graph.names[edges] == DICT_KEY) & (edges + 1 < graph.edge_count)]
    values, keys = graph.indices[edges + 1], graph.indices[edges]
    found = []
    for _ in range(STATE_NESTING):
        is_tensor, is_container = (
            graph.has_trait(values, t) for t in (Trait.TENSOR, Trait.CONTAINER)
        )
        found.append(np.stack([values[is_tensor], keys[is_tensor]]))
        edges, keys = edges_with_owners(graph, values[is_container], keys[is_container])
        values = graph.indices[edges]
    tensors, keys = np.concatenate(found, axis=1)
    return tensors, keys
