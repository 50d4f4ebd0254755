"""Answers "who holds the memory?": every storage is counted under exactly one place."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from heapgraph.analysis import shapes
from heapgraph.analysis.dominance import Dominance
from heapgraph.analysis.heap import Heap
from heapgraph.analysis.nodes import Storage
from heapgraph.analysis.paths import RetainingPath
from heapgraph.analysis.results import Listing, Result
from heapgraph.analysis.text import PYTHON, columns, counted, format_bytes, format_size, printable
from heapgraph.graph._labels import marked_ancestors, path_shapes
from heapgraph.graph.schema import Array, Kind, Own, Trait, kinds
from heapgraph.graph.search import ids
from heapgraph.graph.sets import distinct

MOST_ROWS = 12
MOST_SHARERS_SOUGHT = 30


class Role(IntEnum):
    PLAIN = 0
    ACTIVATIONS = 1
    PARAMETERS = 2
    GRADIENTS = 3
    OPTIMIZER_STATE = 4
    BUFFERS = 5

    @property
    def title(self) -> str:
        return "" if self is Role.PLAIN else self.name.lower().replace("_", " ")


def owning_ways(heap: Heap) -> Array:
    """Ways from the roots that reach a model's tensors through the model, where it has them.

    The shortest way to a parameter is often through the optimizer, a state dict or a graph.
    """
    graph = heap.graph
    models = graph.nodes_with(Trait.MODEL)
    edges = graph.edges_of(models[heap.rooted[models]])
    edges = np.concatenate(
        [edges, graph.edges_of(graph.indices[edges[graph.is_kind(edges, kinds(Kind.NAMESPACE))]])]
    )
    parts = graph.edges_of(graph.indices[edges[graph.is_kind(edges, kinds(Kind.PARTS))]])
    parts = parts[graph.has_trait(graph.indices[parts], Trait.MODEL | Trait.TENSOR)]
    grads = graph.edges_of(graph.tensors[:, 0])
    grads = grads[graph.is_kind(grads, kinds(Kind.NATIVE_ATTRIBUTE))]
    owned = graph.indices[np.concatenate([parts, grads])]
    memory = graph.edges_of(owned[graph.has_trait(owned, Trait.TENSOR)])
    owning = np.concatenate([parts, grads, memory[heap.is_storage(graph.indices[memory])]])

    into_graphs = heap.links.edges_into(graph.nodes_with(Trait.AUTOGRAD))
    into_graphs = into_graphs[~graph.has_trait(heap.sources[into_graphs], Trait.AUTOGRAD)]
    if not len(owning) and not len(into_graphs):
        return heap.via
    deferred = np.zeros(graph.edge_count, np.uint8)
    deferred[heap.links.edges_into(distinct(graph.indices[owning]))] = 1
    deferred[into_graphs] = 1
    deferred[owning] = 0
    forest = heap.grow_forest(deferred)
    forest.grow(heap.cycle_roots, 0, deferred=deferred)
    return forest.via


class Places(Own):
    """For each storage: the object where its memory accumulates, its role, and a fingerprint."""

    def __init__(self, heap: Heap) -> None:
        graph = heap.graph
        self.heap, self.storages = heap, heap.storages()
        self.via = owning_ways(heap)
        tree, at = heap.lineage(self.storages, self.via)
        tokens = shapes.tree_tokens(heap, tree)
        named = marked_ancestors(tree.parents, tokens != 0, False)

        def outermost(traits: int) -> Array:
            return marked_ancestors(tree.parents, graph.has_trait(tree.nodes, traits), True)[at]

        model, optimizer, function = map(outermost, (Trait.MODEL, Trait.OPTIMIZER, Trait.AUTOGRAD))
        last = named[at]  # the tensor, or the view of it, that has a name
        above = np.maximum(tree.parents[last], 0)
        by = (
            np.where(tree.via[last] >= 0, graph.names[tree.via[last]] & 15, Kind.INTERNAL)
            if len(at)
            else at
        )
        by_above = (
            np.where(tree.via[above] >= 0, graph.names[tree.via[above]] & 15, Kind.INTERNAL)
            if len(at)
            else at
        )
        is_parameter = graph.has_trait(tree.nodes[last], Trait.PARAMETER)
        rules = [
            (function >= 0, Role.ACTIVATIONS, named[function]),
            (
                by == Kind.NATIVE_ATTRIBUTE,
                Role.GRADIENTS,
                np.where(model >= 0, model, np.where(optimizer >= 0, optimizer, above)),
            ),
            (
                is_parameter,
                Role.PARAMETERS,
                np.where(model >= 0, model, np.where(optimizer >= 0, optimizer, last)),
            ),
            (optimizer >= 0, Role.OPTIMIZER_STATE, optimizer),
            ((by_above == Kind.PARTS) & (model >= 0), Role.BUFFERS, model),
        ]
        conditions = [condition for condition, _, _ in rules]
        self.roles = np.select(conditions, [role for _, role, _ in rules], Role.PLAIN)
        heads = np.select(conditions, [head for _, _, head in rules], last)
        self.heads = tree.nodes[heads]
        # A stored loss and what its graph saved are one row.
        kind = np.where(self.roles == Role.ACTIVATIONS, Role.PLAIN, self.roles)
        self.fingerprints = shapes.combined(path_shapes(tree.parents, tokens)[heads], kind)

        # What must dominate a storage for it to be this holder's alone: the outermost collection.
        collection = marked_ancestors(tree.parents, tokens == shapes.ANY_ENTRY, True)[heads]
        scopes = np.where(collection >= 0, tree.parents[collection], heads)
        self._scopes = tree.nodes[scopes]
        self._scope_parents = np.where(
            tree.parents[scopes] >= 0, tree.nodes[tree.parents[scopes]], -1
        )
        self._is_bare = (collection < 0) & (kind == Role.PLAIN)

    @cached_property
    def dominance(self) -> Dominance:
        return Dominance(self.heap)

    @cached_property
    def shared(self) -> Array:
        """For each storage, whether something outside its holder keeps it too."""
        dominance = self.dominance
        has_aliases = self._is_bare & (dominance.immediate(self._scopes) != self._scope_parents)
        result: Array = ~dominance.dominates(self._scopes, self.storages) | has_aliases
        return result

    def path(self, heads: Array) -> RetainingPath:
        heap = self.heap
        places = distinct(heads)
        places = places[np.argsort(self.via[places], kind="stable")]
        root, edges = heap.way_to(int(places[0]), self.via)
        sibling = heap.way_to(int(places[-1]), self.via)[1] if len(places) > 1 else None
        return RetainingPath(heap, root, edges, count=len(places), sibling=sibling)

    def sharer(self, member: int) -> str | None:
        """Another holder of a shared storage, as near to it as one is found."""
        heap, scope = self.heap, int(self._scopes[member])
        _, edges = heap.way_to(int(self.storages[member]), self.via)
        for edge in edges[::-1][:MOST_SHARERS_SOUGHT].tolist():
            node = int(heap.graph.indices[edge])
            if node == scope and not self._is_bare[member]:
                break
            for other in heap.links.edges_into(ids(node), MOST_SHARERS_SOUGHT).tolist():
                source = int(heap.sources[other])
                if other == edge or not heap.visible[source]:
                    continue
                root, way = heap.way_to(source, self.via)
                if scope != root and scope not in heap.graph.indices[way]:
                    return _up_to_owner(heap, root, np.append(way, other))._expression()
            if heap.root[node]:
                return "native code"
            if node == scope:
                break
        return None

    def holders(self, device: object = None) -> "Listing[Holder]":
        rows = self.heap.storage_rows(self.storages)
        chosen = np.flatnonzero(self.heap.on_device(rows[:, 0], device))
        order, bounds = shapes.groups(self.fingerprints[chosen])
        members = chosen[order]
        sizes = np.diff(np.append(0, np.cumsum(rows[members, 2]))[bounds])
        ranked = np.argsort(-sizes, kind="stable")

        def make(at: int) -> Holder:
            return self.holder(members[bounds[ranked[at]] : bounds[ranked[at] + 1]])

        return Listing(len(ranked), make, "holder", lambda holders: table(holders, sizes[ranked]))

    def count(self, members: Array) -> int:
        is_collection = self.roles[members[0]] in (Role.PLAIN, Role.ACTIVATIONS)
        return len(distinct(self.heads[members])) if is_collection else len(members)

    def holder(self, members: Array) -> "Holder":
        heap, storages = self.heap, self.storages[members]

        def sharing() -> tuple[dict[str, int], str | None]:
            shared = members[self.shared[members]]
            return heap.bytes_of(self.storages[shared]), self.sharer(int(shared[0])) if len(
                shared
            ) else None

        return Holder(
            self.path(self.heads[members]),
            self.count(members),
            heap.bytes_of(storages),
            int(self.fingerprints[members[0]]),
            Role(int(self.roles[members].max())).title,
            storages,
            sharing,
        )


def _up_to_owner(heap: Heap, root: int, edges: Array) -> RetainingPath:
    """The path as far as the first model, optimizer or tensor, which names it well enough."""
    ends = heap.graph.has_trait(
        heap.graph.indices[edges], Trait.MODEL | Trait.OPTIMIZER | Trait.TENSOR
    )
    return RetainingPath(heap, root, edges[: int(ends.argmax()) + 1] if ends.any() else edges)


class Holder(Result):
    """A place where memory accumulates. Memory that it shares is counted here and nowhere else."""

    def __init__(
        self,
        path: RetainingPath,
        count: int,
        retained_bytes: dict[str, int],
        fingerprint: int,
        role: str,
        storages: Array,
        sharing: Callable[[], tuple[dict[str, int], str | None]],
    ) -> None:
        self.path, self.count, self.retained_bytes, self.role = path, count, retained_bytes, role
        self.fingerprint = f"{fingerprint:016x}"
        self._storages, self._find_sharing = storages, sharing

    @property
    def storages(self) -> Sequence[Storage]:
        """Largest first."""
        heap, nodes = self.path._heap, self._storages
        return Listing(len(nodes), lambda at: Storage(heap, nodes[at]), "storage")

    @cached_property
    def _sharing(self) -> tuple[dict[str, int], str | None]:
        return self._find_sharing()

    @property
    def shared_bytes(self) -> dict[str, int]:
        """The part of `retained_bytes` that something else holds too."""
        return self._sharing[0]

    @property
    def _remedy(self) -> str | None:
        """Only for what looks like a leak: a graph or a slice is ordinary in a variable."""
        if self.role not in ("", Role.ACTIVATIONS.title) or not len(self._storages):
            return self.path.remedy if not self.role else None
        heap = self.path._heap
        if self.count == 1 and self.path._step_count <= 1:
            return self.path.remedy
        root, edges = heap.way_to(int(self._storages[0]))
        return self.path.remedy or RetainingPath(heap, root, edges).remedy

    def _details(self) -> str:
        path, (shared, sharer) = self.path, self._sharing
        end = path.references[-1].target if path.references else path.root
        if self.role and self.role != Role.ACTIVATIONS.title:
            parts = [counted(self.count, "tensor")]
        elif self.role:
            parts = [counted(self.count, "graph")]
        else:
            parts = [f"{self.count:,} x {end.type_name}" if self.count != 1 else str(end)]
        if shared:
            amount = (
                "" if shared == self.retained_bytes else f"{format_size(sum(shared.values()))} "
            )
            parts.append(f"{amount}shared with {sharer or 'other holders'}")
        return ", ".join(parts)

    def __str__(self) -> str:
        role = f" of {self.role}" if self.role else ""
        place = f"{self.path._expression()} ({self._details()})"
        lines = [f"{format_bytes(self.retained_bytes)}{role} in {place}"]
        return "\n".join(lines + [f"  {self._remedy}"] * bool(self._remedy))

    def __repr__(self) -> str:
        return f"<Holder {self.path._expression()[-50:]}: {format_bytes(self.retained_bytes)}>"

    def to_dict(self) -> dict[str, Any]:
        return {
            "path": self.path.to_dict(),
            "role": self.role or None,
            "count": self.count,
            "retained_bytes": self.retained_bytes,
            "shared_bytes": self.shared_bytes,
            "shared_with": self._sharing[1],
            "fingerprint": self.fingerprint,
            "largest_storage": int(self._storages[0]) if len(self._storages) else None,
            "remedy": self._remedy,
        }


def table(holders: Sequence[Holder], sizes: Array, sign: str = "", most: int = MOST_ROWS) -> str:
    """One row for each of the first holders, and one for the rest, so that the rows add up."""
    shown = holders[: most if len(holders) > most + 1 else len(holders)]
    rows = [
        (
            sign + format_size(sum(holder.retained_bytes.values())),
            printable(", ".join(holder.retained_bytes)) or PYTHON,
            holder.role,
            f"{holder.path._expression()}  ({holder._details()})",
        )
        for holder in shown
    ]
    if rest := len(holders) - len(shown):
        rows.append(
            (
                sign + format_size(int(sizes[len(shown) :].sum())),
                "",
                "",
                f"in {counted(rest, 'more holder')}",
            )
        )
    lines = columns(rows, right=[0], indent=2)
    advised: set[str | None] = {None}
    result = []
    for at, line in enumerate(lines):
        result.append(line)
        if at < len(shown) and (remedy := shown[at]._remedy) not in advised:
            advised.add(remedy)
            result.append(" " * (len(line) - len(rows[at][3])) + f"^ {remedy}")
    return "\n".join(result)
