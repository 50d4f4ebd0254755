"""Gives each byte of the storages one role, and one module or none."""

from typing import NamedTuple

import numpy as np

from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.tensors import (
    edges_to_storages,
    edges_with_owners,
    gradient_edges,
    parameters,
)
from heapgraph.analysis.modules.makers import StorageMakers
from heapgraph.analysis.modules.tree import ModuleTree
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
from heapgraph.results.modules import OTHER

ROLES = (Role.PARAMETERS, Role.BUFFERS, Role.GRADIENTS, Role.OPTIMIZER_STATE, Role.ACTIVATIONS)
STATE_NESTING = 3  # of the containers in which an optimizer has a parameter's state


class StorageShares(NamedTuple):
    """Storages' bytes by role and module, as columns. A shared storage has several rows."""

    storages: Array
    nbytes: Array
    roles: Array
    modules: Array  # or -1
    is_inferred: Array  # its module, or its lack of one

    def where(self, is_wanted: Array) -> "StorageShares":
        """Keep the rows in a mask."""
        return StorageShares(*(column[is_wanted] for column in self))


def by_role(sizes: Array) -> dict[str, int]:
    """Turn an array of bytes indexed by `Role` into a dict by the roles' titles, without zeros."""
    return {role.title or OTHER: int(sizes[role]) for role in (*ROLES, Role.PLAIN) if sizes[role]}


def shares(attribution: Attribution) -> StorageShares:
    """Split the bytes of all storages by role and by module, in rows that add up to the total."""
    heap = attribution.heap
    owned, makers = _owned_shares(heap), heap.derived(StorageMakers)
    is_other = ~is_among(attribution.storages, owned.storages)
    storages, roles = attribution.storages[is_other], attribution.roles[is_other]
    rows = storages - heap.graph.first_storage
    is_recorded, modules = makers.origins[rows] >= 0, makers.modules[rows]
    # A graph saves its inputs too. One that has a name of its own is the user's, not a module's.
    is_computed = is_recorded & (modules >= 0) | makers.is_result[rows]
    is_compiled = makers.recorded_as(heap, OriginColumn.OPERATOR, COMPILED_REGION)
    is_computed |= (is_compiled & makers.recorded_as(heap, OriginColumn.PHASE, Phase.FORWARD))[rows]
    is_computed &= (roles == Role.PLAIN) | (roles == Role.ACTIVATIONS)
    roles = np.where(is_computed, Role.ACTIVATIONS, roles)
    modules = np.where(roles == Role.ACTIVATIONS, modules, -1)
    is_inferred = ~is_recorded & makers.is_result[rows] & (roles == Role.ACTIVATIONS)
    rest = storages, heap.memory.nbytes(storages), roles, modules, is_inferred
    return StorageShares(*map(appended, owned, rest))


def _owned_shares(heap: Heap) -> StorageShares:
    """Build the rows for modules' parameters, buffers, gradients and optimizer state."""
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
    edges = edges_to_storages(heap, claimed)
    is_storage = heap.memory.is_storage(graph.indices[edges])
    is_inner = np.zeros(graph.node_count, bool)
    is_inner[graph.indices[edges[~is_storage]]] = True
    inside, edges = heap.search(claimed, is_inner), distinct(edges[is_storage])
    users, storages = heap.sources[edges], graph.indices[edges]
    outer = inside.nodes[inside.tops()[inside.positions(users)]]
    sizes = appended(graph.tensors[:, TensorColumn.NBYTES], 0)
    nbytes = _split(heap, storages, sizes[positions_in(heap.memory.tensor_nodes, users)])
    return StorageShares(storages, nbytes, roles[outer], modules[outer], np.zeros(len(edges), bool))


def _split(heap: Heap, storages: Array, sizes: Array) -> Array:
    """Divide each storage's bytes among its tensors by their sizes. The first gets the rest."""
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
    """Find the tensors in optimizers' state dicts, and the parameter that each belongs to."""
    graph, optimizers = heap.graph, heap.graph.nodes_with(Trait.OPTIMIZER)
    edges = graph.edges_of(follow(graph, optimizers, heap.rules.optimizer_state))
    edges = edges[(graph.names[edges] == DICT_KEY) & (edges + 1 < graph.edge_count)]
    values, keys = graph.indices[edges + 1], graph.indices[edges]
    found = []
    for _ in range(STATE_NESTING):
        is_tensor = graph.has_trait(values, Trait.TENSOR)
        is_container = graph.has_trait(values, Trait.CONTAINER)
        found.append(np.stack([values[is_tensor], keys[is_tensor]]))
        edges, keys = edges_with_owners(graph, values[is_container], keys[is_container])
        values = graph.indices[edges]
    tensors, keys = np.concatenate(found, axis=1)
    return tensors, keys
