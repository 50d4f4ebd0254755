"""Reachability: each node's shortest path from the best root, and searches in both directions."""

from collections.abc import Callable, Hashable
from enum import IntEnum
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from heapgraph._guard import Hidden
from heapgraph.analysis.index.cycle_starts import cycle_roots
from heapgraph.analysis.index.homes import home_edges
from heapgraph.analysis.index.memory import HeapMemory
from heapgraph.analysis.index.parallel import in_parallel
from heapgraph.graph._reach import BLOCKED, BORDER, MANY, OPEN, START, UNSEEN, Forest, Links
from heapgraph.graph.arrays import Graph
from heapgraph.graph.places import called, labelled, steps_from
from heapgraph.graph.schema import ALL_KINDS, ROOT_MASK, Array, Flag, Kind, Root, Trait, kinds
from heapgraph.graph.search import SearchTree, Subgraph, Tree, ids
from heapgraph.graph.sets import distinct, is_among
from heapgraph.libraries.registry import known_packages, rules_for
from heapgraph.results.verdict import Verdict

MODULES = (Root.USER_MODULE, Root.LIBRARY_MODULE)
FRAMES = (Root.USER_FRAME, Root.LIBRARY_FRAME)
USERS_ROOTS = (Root.USER_MODULE, Root.USER_FRAME)
VERDICTS = tuple(Verdict)
T = TypeVar("T")
NO_LIMIT = 2**40
TEMPORARY = "temporary"  # the name of a frame's reference to a value on its stack
MAX_OF_HEAP = 0.1  # a share of its nodes, beyond which a part costs more to work on than all


class Tier(IntEnum):
    """The best kind of root that leads to a node."""

    NAMED = 1  # a module or a running frame
    INTERPRETER = 2
    NATIVE = 3
    HIDDEN = 4  # only heapgraph itself
    UNROOTED = 5  # only a cycle


class Heap(Hidden):
    """A graph, with what is reachable in it and by which path.

    A *hub* is where paths count as starting: a root, a module's namespace, a class or function
    that a module names, or a library's registry. Paths are not followed back through one, or every
    importer of a module would be a holder of all that the module holds.
    """

    root: Array  # each node's `Root`
    hubs: Array  # whether each node is one
    tier: Array  # each node's `Tier`
    via: Array  # the last edge of each node's path
    origin: Array  # the edge out of a hub that all of a node's paths start with, or MANY
    visible: Array  # whether something other than heapgraph holds each node
    sources: Array  # each edge's source
    unrooted: Subgraph  # the nodes that only cycles hold
    cycle_roots: Array  # the nodes at which their paths start

    def __init__(self, graph: Graph, original: "Heap | None" = None) -> None:
        """Search a graph from its roots. `original` is the heap of which this is a pruned copy."""
        self.graph, self._original = graph, original
        self._cache: dict[Hashable, Any] = {}
        self.libraries = frozenset(graph.facts.libraries)
        self.root = graph.flags & ROOT_MASK
        checked_out = map(graph.label, np.flatnonzero(self.root == Root.USER_MODULE).tolist())
        self.rules = rules_for(self.libraries | {name.partition(".")[0] for name in checked_out})
        self.known_packages = known_packages(self.rules, self.libraries)

        def search_from_roots() -> Forest:
            self._roots = np.flatnonzero(self.root != 0).astype(np.int32)
            self._own = np.flatnonzero(graph.flags & Flag.HIDDEN != 0).astype(np.int32)
            self.hubs = self._find_hubs()
            self._registry_edges = self._find_registries()
            self.hubs[graph.indices[self._registry_edges]] = True
            namespaces = graph.indices[self._namespace_edges(self.roots_of(*MODULES))]
            self._home_edges = home_edges(graph, distinct(namespaces), self.rules.caching_wrappers)
            return self.grow_forest()

        self.links, forest = in_parallel(
            graph, lambda: Links(graph.indptr, graph.indices, graph.names), search_from_roots
        )
        self.sources = self.links.sources
        self.via, self.origin, self.tier = forest.via, forest.origin, forest.tier
        self.unrooted = Subgraph(graph, np.flatnonzero(self.tier == 0))
        self.cycle_roots = cycle_roots(self.unrooted, self.known_packages)
        forest.grow(self.cycle_roots, Tier.UNROOTED)
        self.visible = self.tier != int(Tier.HIDDEN)
        self.memory = HeapMemory(graph, self.visible)

    @property
    def original(self) -> "Heap":
        """The snapshot's own heap, of which this one may be a copy without some references."""
        return self._original or self

    def derived(self, make: Callable[["Heap"], T]) -> T:
        """Return `make(self)`, computed once. It must not keep the heap, or they form a cycle."""
        return self.remembered(make, lambda: make(self))

    def remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, cached on this heap under a key for all later questions."""
        if key not in self._cache:
            self._cache[key] = compute()
        found: T = self._cache[key]
        return found

    def modules_named(self, name: str) -> Array:
        find = partial(labelled, self.graph, self.roots_of(*MODULES), name)
        return self.remembered(("modules", name), find)

    def roots_of(self, *wanted: Root) -> Array:
        """Return the root nodes of these kinds."""
        roots = self._roots
        return self.remembered(wanted, lambda: roots[is_among(self.root[roots], wanted)])

    def _namespace_edges(self, nodes: Array) -> Array:
        """Return the edges from some objects to their `__dict__`s and other namespaces."""
        edges = self.graph.edges_of(nodes)
        found: Array = edges[self.graph.is_kind(edges, kinds(Kind.NAMESPACE))]
        return found

    def _find_hubs(self) -> Array:
        """Return a mask of the non-native roots, and modules' namespaces, classes and functions."""
        graph = self.graph
        hubs = np.zeros(graph.node_count, bool)
        hubs[self._roots[self.root[self._roots] != Root.NATIVE]] = True
        owners = self.roots_of(*MODULES)
        while len(owners):  # modules, their classes, and classes nested in those
            namespaces = graph.indices[self._namespace_edges(owners)]
            hubs[namespaces] = True
            values = graph.indices[graph.edges_of(namespaces)]
            defined = values[graph.has_trait(values, Trait.CLASS | Trait.FUNCTION) & ~hubs[values]]
            hubs[defined] = True
            owners = distinct(defined[graph.has_trait(defined, Trait.CLASS)])
        return hubs

    def _find_registries(self) -> Array:
        """Find the edges from libraries' modules to their registries, such as logging's loggers."""
        graph, found = self.graph, [ids()]
        for module, *names in self.rules.registry_homes:
            nodes = self.modules_named(module)
            for name in names:
                found.append(called(graph, steps_from(graph, nodes), [name])[:1])
                nodes = graph.indices[found[-1]]
        edges = np.concatenate(found)
        result: Array = edges[self.root[graph.indices[edges]] == 0]
        return result

    def grow_forest(self, deferred: Array | None = None, within: Array | None = None) -> Forest:
        """Find the shortest paths from the roots, best roots first.

        An edge in the `deferred` mask is used only where no other serves. So is a running frame's
        temporary, or a container's entries would change names whenever a loop ran over a copy of
        it. What the forest does not reach has tier 0, and is held only by cycles. `within` confines
        it to some nodes, which must include all that lead to them.
        """
        graph, needs_origins = self.graph, deferred is None
        deferred = np.zeros(graph.edge_count, np.uint8) if deferred is None else deferred
        deferred[self.temporaries] = 1
        seeds, seed_via = [], []
        for module_kind, frame_kind in zip(MODULES, FRAMES, strict=True):
            modules, frames = self.roots_of(module_kind), self.roots_of(frame_kind)
            edges = self._namespace_edges(modules)
            frames = frames[np.argsort(frames == graph.facts.caller, kind="stable")]
            seeds += [modules, graph.indices[edges], frames]
            seed_via += [np.full_like(modules, START), edges, np.full_like(frames, START)]

        forest = Forest(graph.indptr, graph.indices, self.hubs.view(np.uint8))
        if within is not None:
            forest.origin[:] = MANY
            forest.origin[within] = UNSEEN
        forest.reserve(self._own, Tier.HIDDEN)
        forest.grow(np.concatenate(seeds), Tier.NAMED, np.concatenate(seed_via), deferred)
        # Threads and the interpreter have the highest ids, and explain more than "it is immortal".
        state = self.roots_of(Root.INTERPRETER)
        for part in (state[state >= graph.object_count], state[state < graph.object_count]):
            forest.grow(part, Tier.INTERPRETER, deferred=deferred)
        forest.grow(self.roots_of(Root.NATIVE), Tier.NATIVE, deferred=deferred)
        if needs_origins:
            forest.settle()
        forest.release(self._own)
        forest.grow(self._own, Tier.HIDDEN)
        homes = self._home_edges[forest.via[graph.indices[self._home_edges]] >= 0]
        forest.via[graph.indices[homes]] = homes
        forest.via[graph.indices[self._registry_edges]] = self._registry_edges
        return forest

    @cached_property
    def temporaries(self) -> Array:
        """The edges from running frames to the values on their stacks."""
        of_frames = self.graph.edges_of(self.roots_of(*FRAMES))
        return called(self.graph, of_frames, [TEMPORARY], kinds(Kind.INTERNAL))

    @cached_property
    def above_storages(self) -> Array | None:
        return self.above(
            np.arange(self.graph.first_storage, self.graph.node_count, dtype=np.int32)
        )

    def above(self, nodes: Array) -> Array | None:
        """Return some nodes, and all that leads to one from a module or a frame; None if many.

        Every function of a module leads to its namespace, but is no holder of what is there.
        """
        passable = np.full(self.graph.node_count, OPEN, np.uint8)
        to_namespaces = self._namespace_edges(self.roots_of(*MODULES))
        passable[self.roots_of(*MODULES, *FRAMES)] = BORDER
        passable[self.graph.indices[to_namespaces]] = BORDER
        limit = int(MAX_OF_HEAP * self.graph.node_count)
        found = self.search(nodes, passable, backward=True, limit=limit)
        if len(found.nodes) > limit:
            return None
        ends = self.sources[found.border]
        modules = self.sources[to_namespaces[is_among(self.graph.indices[to_namespaces], ends)]]
        return distinct(found.nodes, ends, modules)

    @cached_property
    def is_rooted(self) -> Array:
        return self.tier < int(Tier.HIDDEN)

    @cached_property
    def is_unrooted(self) -> Array:
        mask: Array = self.tier == int(Tier.UNROOTED)
        return mask

    @cached_property
    def passable_junctions(self) -> Array:
        """A search mask that is open only at nodes where paths from different hubs have met."""
        is_junction = (self.origin == MANY) & ~self.hubs
        if_rooted = np.where(is_junction, np.uint8(OPEN), np.uint8(BORDER))
        return np.where(self.is_rooted, if_rooted, np.uint8(BLOCKED))

    def search(
        self,
        seeds: Array,
        passable: Array,
        *,
        backward: bool = False,
        along: int = ALL_KINDS,
        banned: Array | None = None,
        limit: int = NO_LIMIT,
    ) -> SearchTree:
        """Search breadth first from `seeds`, through the nodes that the mask `passable` allows.

        `passable` is boolean, or holds OPEN, BORDER and BLOCKED. An edge to a BORDER node, or of a
        kind not in `along`, is listed in the result's `border` and is not followed.

        It stops once it has found more than `limit` nodes.
        """
        found = self.links.search(seeds, passable.view(np.uint8), backward, along, banned, limit)
        return SearchTree(*found)

    def path_tree(self, nodes: Array, via: Array | None = None) -> tuple[Tree, Array]:
        """Return the tree of paths from the roots to `nodes`, and each node's position in it."""
        via = self.via if via is None else via
        members, parents, positions = self.links.path_tree(via, nodes)
        return Tree(members, via[members], parents), positions

    def path_to(self, node: int, via: Array | None = None) -> tuple[int, Array]:
        """Return the root of a node's shortest path, and the edges from there to the node."""
        tree, _ = self.path_tree(ids(node), via)
        return int(tree.nodes[0]), tree.via[1:]

    def verdicts(self, nodes: Array) -> Array:
        """Return why each node is still in memory, as an index into `VERDICTS`."""
        code = VERDICTS.index
        is_native = self.tier[nodes] == Tier.NATIVE
        codes = np.where(is_native, code(Verdict.NATIVE), code(Verdict.REACHABLE))
        unrooted = self.tier[nodes] == Tier.UNROOTED
        if unrooted.any():
            freed = self.unrooted.freed_by[self.unrooted.local(nodes[unrooted])] >= 0
            codes[unrooted] = np.where(freed, code(Verdict.GARBAGE), code(Verdict.UNCOLLECTABLE))
        return codes

    def verdict(self, node: int) -> Verdict:
        """Return why a node is still in memory: reachable, garbage, uncollectable or native."""
        return VERDICTS[int(self.verdicts(ids(node))[0])]
