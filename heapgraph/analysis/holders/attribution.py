"""Assigns every storage to exactly one holder, so that the holders add up to the total."""

from copy import copy
from functools import cached_property

import numpy as np

from heapgraph._guard import Hidden
from heapgraph.analysis.holders.roles import owning_paths, roles
from heapgraph.analysis.index import fingerprints
from heapgraph.analysis.index.dominance import Dominance
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.paths.path import Path, path_for_all
from heapgraph.graph._labels import ANY_ENTRY, marked_ancestors
from heapgraph.graph.schema import Array, Trait
from heapgraph.graph.sets import combined, distinct, group_sums, groups, is_among
from heapgraph.libraries.table import Role

COLLECTION_ROLES = (Role.PLAIN, Role.ACTIVATIONS)  # the others are a model's or an optimizer's


class Attribution(Hidden):
    """The holder and role of every storage, as parallel arrays. *Members* are indices into them."""

    storages: Array  # largest first
    roles: Array
    heads: Array  # the object that each counts under: its tensor, model, optimizer or stored result
    fingerprints: Array  # equal for the storages of one holder
    scopes: Array  # what must dominate each for it to be its holder's alone
    is_lone_tensor: Array  # whether its holder is one tensor, rather than a collection or a model

    def __init__(self, heap: Heap) -> None:
        self.heap, self.storages = heap, heap.memory.storages()
        self.via = owning_paths(heap)
        tree, at = heap.path_tree(self.storages, self.via)
        tokens = fingerprints.tree_tokens(heap, tree)
        self.roles, heads = roles(heap, tree, tokens, at)
        self.heads = tree.nodes[heads]
        # A stored loss and what its graph saved are one row.
        kind = np.where(self.roles == Role.ACTIVATIONS, Role.PLAIN, self.roles)
        self.fingerprints = combined(fingerprints.of_tree(heap, tree, tokens)[heads], kind)

        # The scope is the outermost collection on the path, or else the head.
        entry = marked_ancestors(tree.parents, tokens == ANY_ENTRY, True)[heads]
        scopes = np.where(entry >= 0, tree.parents[entry], heads)
        above = tree.parents[scopes]
        self.scopes = tree.nodes[scopes]
        self._scope_parents = np.where(above >= 0, tree.nodes[above], -1)
        self.is_lone_tensor = (entry < 0) & (kind == Role.PLAIN)

    def without(self, nodes: Array) -> "Attribution":
        """Return a copy of this attribution that leaves out the storages among `nodes`."""
        is_kept = ~is_among(self.storages, nodes)
        if is_kept.all():
            return self
        part = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray) and value is not self.via:
                setattr(part, name, value[is_kept])
        return part

    @cached_property
    def dominance(self) -> Dominance:
        """The dominator trees, which say what each object alone keeps alive."""
        return Dominance(self.heap)

    def dominance_above(self, nodes: Array) -> Dominance:
        """Return a dominator tree that is right for some nodes, and for all above them."""
        part = None if "dominance" in vars(self) else self.heap.above(nodes)
        return self.dominance if part is None else Dominance(self.heap, part)

    @cached_property
    def is_shared(self) -> Array:
        """For each storage, whether something outside its holder keeps it too."""
        part = self.heap.above_storages
        dominance = self.dominance if part is None else Dominance(self.heap, part)
        has_alias = self.is_lone_tensor & (dominance.immediate(self.scopes) != self._scope_parents)
        result: Array = ~dominance.dominates(self.scopes, self.storages) | has_alias
        return result

    def grouped(self, members: Array) -> tuple[Array, Array, Array]:
        """Sort members by holder. Returns them, the bounds of each holder's run, and its bytes."""
        order, bounds = groups(self.fingerprints[members])
        nbytes = self.heap.memory.nbytes(self.storages[members[order]])
        return members[order], bounds, group_sums(nbytes, bounds)

    def path(self, nodes: Array) -> Path:
        """Build one path that stands for several nodes held alike. It leads to the first."""
        return path_for_all(self.heap, nodes, self.via)

    def count(self, members: Array) -> int:
        """Count what a holder has: a collection's entries, graphs, or a model's tensors."""
        graph, heads, roles = self.heap.graph, self.heads[members], self.roles[members]
        if (in_graph := roles == Role.ACTIVATIONS).any():  # a detached tensor beside them is none
            edges = graph.edges_of(heads[~in_graph])
            to_graphs = edges[graph.has_trait(graph.indices[edges], Trait.AUTOGRAD)]
            return len(distinct(heads[in_graph], self.heap.sources[to_graphs]))
        if roles[0] == Role.PLAIN:
            return len(distinct(heads))
        # Parameters that were mapped from one file, or flattened, share a storage.
        users = self.heap.sources[self.heap.links.edges_into(self.storages[members])]
        return max(len(members), int(graph.has_trait(users, Trait.PARAMETER).sum()))
