"""Answers the questions that the libraries' remedies ask about a path."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from heapgraph.analysis.index import naming
from heapgraph.analysis.index.authorship import (
    class_names,
    field_of,
    is_library_frame,
    library_of_callable,
)
from heapgraph.analysis.index.caches import cache_entry
from heapgraph.analysis.index.dropping import drop
from heapgraph.analysis.index.heap import FRAMES, Heap
from heapgraph.analysis.index.keepers import is_hook
from heapgraph.analysis.index.plumbing import is_plumbing
from heapgraph.analysis.index.steps import are_entries, step_ending_in
from heapgraph.analysis.index.tensors import has_autograd_graph
from heapgraph.analysis.index.weak import keep_own_keys, watched_by
from heapgraph.analysis.paths.nodes import allocation_stack
from heapgraph.analysis.paths.ownership import back_reference, is_instance, points_to_owner
from heapgraph.analysis.paths.path import Path
from heapgraph.analysis.paths.running import is_in_running_function, is_part_of_step, step_frames
from heapgraph.analysis.paths.slices import is_mostly_unused
from heapgraph.analysis.source.hops import HopKind, hop_of
from heapgraph.analysis.source.stored_at import sites_that_stored
from heapgraph.graph.schema import ALL_KINDS, Array, Flag, Kind, Storing, Trait
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended
from heapgraph.libraries.table import BackReference, CacheEntry, Carrier, matches

MAX_EDGES = 200  # from each end of a path


class DescribedPath:
    """Answers the questions of `libraries.table.PathDescription`. Edge i leaves node i."""

    def __init__(self, heap: Heap, path: Path) -> None:
        graph, edges = heap.graph, path.edges
        if len(edges) > 2 * MAX_EDGES:
            edges = np.concatenate([edges[:MAX_EDGES], edges[-MAX_EDGES:]])
        self._edges: list[int] = edges.tolist()
        self._heap, self._nodes = heap, appended(path.root, graph.indices[edges])
        self._names = [naming.edge_text(heap, edge) for edge in self._edges]
        self._marked_at = self._edges.index(path.mark) if path.mark in self._edges else None
        self.names_from_mark: Sequence[str] = self._names[self._marked_at :]
        self._mark, self._loop = path.mark, path.edges[: path.loop_length]
        self._is_many = path.marks > 1
        self.root_label, self.ends_in_weak_key = graph.label(path.root), path.ends_in_weak_key
        self.marks_loop = path.mark is not None and path.mark in self._loop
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
        """List the positions of the edges whose whole name matches a pattern."""
        return [at for at, name in enumerate(self._names) if re.fullmatch(pattern, name)]

    def _depends_on(self, at: int, edges: Array) -> bool:
        """Tell whether dropping `edges` at position `at` unroots the mark, or else the end."""
        goal = len(self._edges) if self._marked_at is None else self._marked_at
        if at >= goal or self._heap.is_unrooted[self._nodes[at]]:
            return True
        return bool(drop(self._heap, edges).is_unrooted[self._nodes[goal]])

    def depends_on_type(self, name: str, then: str = "") -> bool:
        """Tell whether an object of this type is below the mark, or else alone keeps the end."""
        pairs = zip(self._types, [*self._types[1:], ""], strict=True)
        found = (at for at, (a, b) in enumerate(pairs) if a == name and then in ("", b))
        found = (at for at in found if self._marked_at is None or at >= self._marked_at)
        edges_of = self._heap.graph.edges_of
        return any(self._depends_on(at, edges_of(ids(self._nodes[at]))) for at in found)

    def depends_on_name(self, pattern: str) -> bool:
        """Tell whether a reference of this name on the path alone keeps the rest alive."""
        return any(self._depends_on(at, ids(self._edges[at])) for at in self._named(pattern)[:1])

    def depends_on_users_hook(self) -> bool:
        """Tell whether a hook that no known library registered alone keeps the rest alive."""
        heap, graph = self._heap, self._heap.graph
        for at, edge in enumerate(self._edges):
            # A hook is an entry of its container, unless C++ holds it.
            is_native = graph.kind(edge) == Kind.NATIVE and graph.length_of(self._nodes[at + 1]) < 0
            is_native = is_native and matches(heap.rules.hook_containers, self._names[at])
            if (is_native or is_hook(heap, edge)) and not library_of_callable(
                heap, self._nodes[at + 1]
            ):
                return edge == self._mark if self.marks_loop else self._depends_on(at, ids(edge))
        return False

    def depends_on_users_default(self) -> bool:
        """Tell whether a default argument, of no known library, alone keeps the rest alive."""
        return any(
            not library_of_callable(self._heap, self._nodes[at])
            and self._depends_on(at, ids(self._edges[at]))
            for at in self._named("__(kw)?defaults__")[:1]
        )

    def loop_has_trait(self, traits: int) -> bool:
        return bool(self._heap.graph.has_trait(self._heap.sources[self._loop], traits).any())

    def loop_leaves_by(self, pattern: str, beside: str) -> bool:
        """Tell whether the loop leaves an object by a name, and that has a reference `beside`."""
        nodes = (self._nodes[at] for at in self._named(pattern) if self._edges[at] in self._loop)
        return any(field_of(self._heap, n, beside, among=ALL_KINDS) is not None for n in nodes)

    def marked_owner_has_trait(self, traits: int) -> bool:
        if self._mark is None:
            return False
        owner = self._heap.sources[step_ending_in(self._heap, self._mark)[0]]
        return bool(self._heap.graph.has_trait(owner, traits))

    @property
    def marks_hook(self) -> bool:
        return self._mark is not None and is_hook(self._heap, self._mark)

    @property
    def marks_frame(self) -> bool:
        """Whether the marked reference keeps a frame, other than through an exception."""
        graph, errors = self._heap.graph, Trait.EXCEPTION | Trait.TRACEBACK
        below = ids() if self._marked_at is None else self._nodes[self._marked_at + 1 :]
        first = below[graph.has_trait(below, errors | Trait.FRAME)][:1]
        return bool(graph.has_trait(first, Trait.FRAME).any()) and not self.has_trait(
            Trait.GREENLET
        )

    @property
    def marks_own_closure(self) -> bool:
        """Whether the marked reference is the variable by which an inner function calls itself."""
        graph, nodes = self._heap.graph, self._heap.sources[self._loop]
        named = nodes[~is_plumbing(graph, nodes)]
        return self.marks_loop and bool(graph.has_trait(named, Trait.FUNCTION).all())

    @property
    def marks_class_registry(self) -> bool:
        """Whether the marked reference is one of the instances in a class's own collection."""
        heap, graph, at = self._heap, self._heap.graph, self._marked_at
        if at is None or not self._is_many or not are_entries(heap, self._edges[at]):
            return False
        above = self._nodes[: at + 1]
        owners = above[~graph.has_trait(above, Trait.CONTAINER)]
        is_of_class = len(owners) and graph.has_trait(owners[-1], Trait.CLASS)
        return bool(is_of_class) and is_instance(heap, int(self._nodes[at + 1]))

    @cached_property
    def back_reference(self) -> BackReference | None:
        """The owner that the marked reference points back to, if it does."""
        heap, mark = self._heap, self._mark
        if mark is None:
            return None
        if self.marks_loop:
            return back_reference(heap, self._loop, mark)
        if hop_of(heap, mark).kind is HopKind.ATTRIBUTE and points_to_owner(
            heap, step_ending_in(heap, mark)
        ):
            return BackReference(naming.type_name(heap, heap.graph.indices[mark]), Carrier.OBJECT)
        return None

    @cached_property
    def cache_entry(self) -> CacheEntry | None:
        """The entry of a cache that is marked, or without a mark that alone keeps the rest."""
        if self._mark is not None:
            return cache_entry(self._heap, self._mark)
        for at, edge in enumerate(self._edges):
            if (entry := cache_entry(self._heap, edge)) and self._depends_on(at, ids(edge)):
                return entry
        return None

    @property
    def end_made_at(self) -> str:
        return "".join(allocation_stack(self._heap, int(self._nodes[-1]))[-1:])

    @property
    def keeps_weak_key(self) -> bool:
        """Whether the path has, down to its mark, a weak entry whose value keeps its own key."""
        end = len(self._edges) if self._marked_at is None else self._marked_at + 1
        edges = ids(*self._edges[:end])
        entries = edges[watched_by(self._heap, edges) >= 0][-1:]
        return bool(len(entries) and keep_own_keys(self._heap, entries).all())

    @property
    def marked_has_history(self) -> bool:
        at = self._marked_at
        return at is not None and has_autograd_graph(self._heap, self._nodes[at + 1])

    @cached_property
    def is_stored(self) -> bool:
        """Whether what the path holds is kept for good, rather than in use by a running step."""
        heap, root = self._heap, int(self._nodes[0])
        # What is marked under a model outlives the running call.
        above = ids() if self._marked_at is None else self._nodes[: self._marked_at + 1]
        if is_part_of_step(heap, root) and not heap.graph.has_trait(above, Trait.MODEL).any():
            return False
        edge = self._last_named_before_graph()
        if edge is None or (hop := hop_of(heap, edge)).kind not in (
            HopKind.VARIABLE,
            HopKind.GLOBAL,
        ):
            return True
        sites = sites_that_stored(heap, edge)
        is_saved = any(map(self.has_name, heap.rules.saved_references))
        if not is_saved or (sites and sites[0].how == Storing.ACCUMULATE):
            return True
        # The variable may be this step's loss, on its way to backward().
        is_running = heap.root[hop.owner] in FRAMES and hop.kind is HopKind.VARIABLE
        # A second name for a result, as in `best = loss`, is there to keep it.
        if hop.kind is HopKind.GLOBAL and sites and not sites[0].value.place.start:
            is_running = is_in_running_function(heap, sites[0])
        return not is_running and not len(step_frames(heap))

    def _last_named_before_graph(self) -> int | None:
        """Return the edge to the tensor through which the path enters an autograd graph, if any."""
        first = np.flatnonzero(self._heap.graph.has_trait(self._nodes, Trait.AUTOGRAD))[:1]
        return self._edges[first[0] - 2] if len(first) and first[0] >= 2 else None

    def ends_in_slice(self) -> bool:
        """Tell whether the path ends in a storage of which its views use only a small part."""
        end = int(self._nodes[-1])
        if not self._heap.memory.is_storage(end) or self.has_trait(Trait.NATIVE_HOLDER):
            return False
        is_librarys = self.has_trait(Trait.AUTOGRAD) or is_library_frame(
            self._heap, int(self._nodes[0])
        )
        is_librarys |= any(map(self.has_name, self._heap.rules.gradient_references))
        return not is_librarys and is_mostly_unused(self._heap, end)
