"""Finds the advice that the libraries' tables have for a path."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from heapgraph.analysis.index import naming
from heapgraph.analysis.index.classes import class_names, library_of_callable
from heapgraph.analysis.index.dropping import drop
from heapgraph.analysis.index.heap import FRAMES, Heap
from heapgraph.analysis.index.keepers import keeper_of
from heapgraph.analysis.paths.path import Path
from heapgraph.analysis.paths.running import is_in_running_function, is_part_of_step, step_frames
from heapgraph.analysis.paths.slices import is_mostly_unused
from heapgraph.analysis.source.hops import Way, hop_of
from heapgraph.analysis.source.query import sites_that_stored
from heapgraph.graph.schema import Array, Flag, Root, Storing, Trait
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended

MOST_NATIVE_STEPS = 16  # from the root
KEPT_ON_PURPOSE = re.compile(r"last|prev|best|total|running", re.IGNORECASE)
MOST_EDGES = 200  # from each end of a path


def remedy(heap: Heap, path: Path) -> str | None:
    """One line of advice, if the path is a known kind of leak."""
    for node in (path.root, *heap.graph.indices[path.edges[:MOST_NATIVE_STEPS]].tolist()):
        if not heap.graph.has_trait(node, Trait.NATIVE_HOLDER):
            break
        known = naming.known_holder(heap, naming.native_name(heap, node))
        if known and known.advice:
            return known.advice
    if path.mark is not None and (kept := keeper_of(heap, path.mark)) and kept.keeper.advice:
        return kept.keeper.advice
    described = _DescribedPath(heap, path)
    remedies = sorted(heap.rules.remedies, key=lambda rule: rule.cause)
    return next((rule.advice for rule in remedies if rule.applies(described)), None)


class _DescribedPath:
    """Answers the questions of `libraries.table.PathDescription`. Edge i leaves node i."""

    def __init__(self, heap: Heap, path: Path) -> None:
        graph, edges = heap.graph, path.edges
        if len(edges) > 2 * MOST_EDGES:
            edges = np.concatenate([edges[:MOST_EDGES], edges[-MOST_EDGES:]])
        self._edges: list[int] = edges.tolist()
        self._heap, self._nodes = heap, appended(path.root, graph.indices[edges])
        self._names = [naming.edge_text(heap, edge) for edge in self._edges]
        self._marked_at = self._edges.index(path.mark) if path.mark in self._edges else None
        self.names_from_mark: Sequence[str] = self._names[self._marked_at :]
        self.root_kind, self.root_label = Root(heap.root[path.root]), graph.label(path.root)
        self.starts_in_cycle = bool(heap.is_unrooted[path.root])
        self.is_marked = path.mark is not None
        self.starts_frozen = bool(graph.flags[path.root] & Flag.FROZEN)

    def has_trait(self, traits: int) -> bool:
        return bool(self._heap.graph.has_trait(self._nodes, traits).any())

    def has_type(self, name: str) -> bool:
        return name in self._types

    def has_base(self, name: str) -> bool:
        return any(name in class_names(self._heap, node) for node in self._nodes.tolist())

    def has_name(self, pattern: str) -> bool:
        return bool(self._named(pattern))

    @cached_property
    def _types(self) -> list[str]:
        return [self._heap.graph.type_name(node) for node in self._nodes.tolist()]

    def _named(self, pattern: str) -> list[int]:
        return [at for at, name in enumerate(self._names) if re.fullmatch(pattern, name)]

    def _hangs_on(self, at: int, edges: Array) -> bool:
        """Whether no root is left to what is marked, or else to the end, without these edges."""
        goal = len(self._edges) if self._marked_at is None else self._marked_at
        if at >= goal or self._heap.is_unrooted[self._nodes[at]]:
            return True
        return bool(drop(self._heap, edges).is_unrooted[self._nodes[goal]])

    def _hangs_on_node(self, at: int) -> bool:
        return self._hangs_on(at, self._heap.graph.edges_of(ids(self._nodes[at])))

    def hangs_on_type(self, name: str, then: str = "") -> bool:
        pairs = zip(self._types, [*self._types[1:], ""], strict=True)
        found = (at for at, (a, b) in enumerate(pairs) if a == name and then in ("", b))
        return any(map(self._hangs_on_node, found))

    def hangs_on_name(self, pattern: str) -> bool:
        return any(self._hangs_on(at, ids(self._edges[at])) for at in self._named(pattern)[:1])

    def hangs_on_users_hook(self, pattern: str) -> bool:
        for at in self._named(pattern):
            # The hook comes after its container, unless C++ holds it.
            at += bool(self._heap.graph.has_trait(self._nodes[at + 1], Trait.CONTAINER))
            if at < len(self._edges) and not library_of_callable(self._heap, self._nodes[at + 1]):
                return self._hangs_on(at, ids(self._edges[at]))
        return False

    @property
    def marked_has_history(self) -> bool:
        if self._marked_at is None:
            return False
        graph = self._heap.graph
        below = graph.indices[graph.edges_of(ids(self._nodes[self._marked_at + 1]))]
        return bool(graph.has_trait(below, Trait.AUTOGRAD).any())

    @cached_property
    def is_stored(self) -> bool:
        heap, root = self._heap, int(self._nodes[0])
        is_state = self._marked_at is not None and self._is_model_state()
        if is_part_of_step(heap, root) and not is_state:
            return False
        edge = self._last_named_before_graph()
        if edge is None or (hop := hop_of(heap, edge)).way not in (Way.VARIABLE, Way.GLOBAL):
            return True
        sites = sites_that_stored(heap, edge)
        if not self.has_name("saved .*") or (sites and sites[0].how == Storing.ACCUMULATE):
            return True
        # The variable may be this step's loss, on its way to backward().
        is_running = heap.root[hop.owner] in FRAMES and hop.way is Way.VARIABLE
        if hop.way is Way.GLOBAL and sites and not KEPT_ON_PURPOSE.search(hop.name):
            is_running = is_in_running_function(heap, sites[0])
        return not is_running and not len(step_frames(heap))

    def _is_model_state(self) -> bool:
        """Whether the marked reference is under a model, and so outlives the running call."""
        assert self._marked_at is not None
        return bool(
            self._heap.graph.has_trait(self._nodes[: self._marked_at + 1], Trait.MODEL).any()
        )

    def _last_named_before_graph(self) -> int | None:
        """The edge to the tensor through which the path enters an autograd graph."""
        first = np.flatnonzero(self._heap.graph.has_trait(self._nodes, Trait.AUTOGRAD))[:1]
        return self._edges[first[0] - 2] if len(first) and first[0] >= 2 else None

    def ends_in_slice(self) -> bool:
        end = int(self._nodes[-1])
        if not self._heap.memory.is_storage(end) or self.has_trait(Trait.NATIVE_HOLDER):
            return False
        is_librarys = self.has_trait(Trait.AUTOGRAD) or self.has_name(r"\.grad")
        is_librarys |= self.root_kind == Root.LIBRARY_FRAME
        return not is_librarys and is_mostly_unused(self._heap, end)
