"""Turns a cut into paths: one for each shape of its references, and one for each other route."""

import itertools

import numpy as np

from heapgraph.analysis import shapes
from heapgraph.analysis.cut import Aftermath
from heapgraph.analysis.heap import MODULES, Heap
from heapgraph.analysis.paths import RetainingPath
from heapgraph.graph._labels import marked_ancestors
from heapgraph.graph._reach import BLOCKED, OPEN
from heapgraph.graph.schema import Array, Root
from heapgraph.graph.search import Flood, Tree, ids
from heapgraph.graph.sets import is_among

MOST_OTHER_ROUTES = 200


def _starts(heap: Heap, tree: Tree) -> Array:
    """Where each position's route starts, in the terms of `Heap.origin`."""
    leaves_hub = (tree.parents >= 0) & heap.hubs[tree.nodes[tree.parents]]
    nearest = marked_ancestors(tree.parents, leaves_hub | (tree.parents < 0), False)
    return np.where(leaves_hub[nearest], tree.via[nearest], -3 - tree.nodes[nearest])


class Routes:
    def __init__(self, after: Aftermath, cut: Array, toward: Flood) -> None:
        """`toward` is the search back from the targets that does not cross the cut."""
        self.heap, self.after, self.cut, self.toward = after.heap, after, cut, toward
        self.paths: list[RetainingPath] = []
        self.left_out = 0
        self._by_shape: dict[int, RetainingPath] = {}
        self._ends = toward.positions(self.heap.graph.indices[cut])
        self._tree, self._sources = self.heap.lineage(self.heap.sources[cut], after.via)

    def _from_cut(self, at: int) -> Array:
        rest = self.toward.edges_from(int(self._ends[at])) if self._ends[at] >= 0 else ids()
        return np.append(self.cut[at], rest).astype(np.int32)

    def _whole(self, at: int) -> Array:
        before = self._tree.edges_from(int(self._sources[at]))[::-1]
        return np.concatenate([before, self._from_cut(at)])

    def _add(
        self,
        root: int,
        edges: Array,
        mark: int | None,
        count: int = 1,
        sibling: Array | None = None,
    ) -> None:
        shape = shapes.shape_of(self.heap, root, edges)
        if mark is not None:
            shape ^= shapes.shape_of(self.heap, root, edges[: int(np.argmax(edges == mark))]) >> 1
        if (known := self._by_shape.get(shape)) is not None:
            known.count += count
            known._sibling = edges
            return
        path = RetainingPath(self.heap, root, edges, count=count, mark=mark, sibling=sibling)
        self._by_shape[shape] = path
        self.paths.append(path)

    def add_cut(self) -> None:
        heap = self.heap
        keys = shapes.combined(
            shapes.tree_shapes(heap, self._tree)[self._sources],
            shapes.tokens(heap, self.cut),
            shapes.tree_shapes(heap, self.toward, name_tops=False)[self._ends],
        )
        order, bounds = shapes.groups(keys)
        for start, end in sorted(itertools.pairwise(bounds), key=lambda b: order[b[0]]):
            first, last = int(order[start]), int(order[end - 1])
            edges = self._whole(first)
            sibling = self._whole(last) if last != first else None
            self._add(
                int(heap.sources[edges[0]]), edges, int(self.cut[first]), int(end - start), sibling
            )

    def add_undroppable(self, bound: Flood) -> None:
        """Roots that hold a target with nothing to drop on the way."""
        positions = np.flatnonzero(self.heap.root[bound.nodes])
        self.left_out += max(0, len(positions) - MOST_OTHER_ROUTES)
        for position in positions[:MOST_OTHER_ROUTES].tolist():
            self._add(int(bound.nodes[position]), bound.edges_from(position), None)

    def add_converging(self) -> None:
        """Routes from other starts that join one above its marked reference."""
        heap, after = self.heap, self.after
        sources = heap.sources[self.cut]
        seeds = sources[heap.route_gates[sources] == OPEN]
        if not len(seeds):
            return
        gates = heap.route_gates.copy()
        gates[after.lost] = BLOCKED
        flood = heap.flood(seeds, gates, backward=True, banned=after.banned)
        held = np.flatnonzero(heap.root[flood.nodes] == Root.NATIVE)
        outer = heap.sources[flood.border]
        starts = np.where(heap.hubs[outer], flood.border, heap.origin[outer])
        starts = np.concatenate([starts, -3 - flood.nodes[held]])
        fresh = np.sort(np.unique(starts, return_index=True)[1])
        fresh = fresh[~is_among(starts[fresh], _starts(heap, self._tree)[self._sources])]
        self.left_out += max(0, len(fresh) - MOST_OTHER_ROUTES)

        for at in fresh[:MOST_OTHER_ROUTES].tolist():
            if at < len(outer):
                root, before = heap.way_to(int(outer[at]), after.via)
                rest = flood.edges_from(int(flood.border_parents[at]))
                before = np.concatenate([before, flood.border[at : at + 1], rest])
            else:
                position = int(held[at - len(outer)])
                root, before = int(flood.nodes[position]), flood.edges_from(position)
            joined = int(
                np.argmax(sources == (heap.graph.indices[before[-1]] if len(before) else root))
            )
            self._add(root, np.concatenate([before, self._from_cut(joined)]), int(self.cut[joined]))


def is_callers_variable(heap: Heap, path: RetainingPath) -> bool:
    """Whether the path is a variable of the code that took the snapshot."""
    caller = heap.graph.facts.caller
    if caller < 0 or path._root == caller:
        return caller >= 0
    if heap.root[path._root] not in MODULES or path._step_count != 1:
        return False
    return bool(
        heap.graph.indices[path._edges[0]] in heap.graph.indices[heap.graph.edges_of(ids(caller))]
    )


def in_order(heap: Heap, paths: list[RetainingPath]) -> list[RetainingPath]:
    """The best root first, and the caller's own variables last."""

    def key(path: RetainingPath) -> tuple[int, ...]:
        is_callers = is_callers_variable(heap, path)
        root = int(heap.root[path._root]) or max(Root) + 1
        brevity = path._step_count, len(heap.graph.label(path._root))
        return is_callers, is_callers and path._step_count == 1, root, -path.count, *brevity

    return sorted(paths, key=key)
