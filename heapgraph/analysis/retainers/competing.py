"""Collects the paths that compete to hold a target, and merges like ones."""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np

from heapgraph.analysis.index import fingerprints
from heapgraph.analysis.index.dropping import AfterDrop
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.small_graphs import shortest_paths
from heapgraph.analysis.index.weak import watched_by
from heapgraph.analysis.paths.path import Path
from heapgraph.analysis.retainers import preferred
from heapgraph.graph._labels import marked_ancestors
from heapgraph.graph._reach import BLOCKED, OPEN, seed_origins
from heapgraph.graph.schema import Array, Root
from heapgraph.graph.search import SearchTree, Tree, ids
from heapgraph.graph.sets import appended, combined, distinct, groups, is_among

MAX_OTHER_PATHS = 200


class PathCollector:
    """The paths of one answer. Those with one fingerprint, and the same step marked, are merged."""

    def __init__(self, after: AfterDrop, cut: Array, toward: SearchTree, banned: Array) -> None:
        """Prepare the paths through a cut. `toward` searches back from the targets without it."""
        self._heap, self._after, self._cut = after.heap, after, cut
        self.left_out = 0  # holders that were counted, but not followed
        self.routes_left_out = 0  # the same, of further paths to the holders that were
        self._by_fingerprint: dict[int, Path] = {}
        # A path is made of its part above the cut, one edge of the cut, and its part below.
        self._via = preferred.via_models(after, self._heap.sources[cut])
        self._above, self._sources = self._heap.path_tree(self._heap.sources[cut], self._via)
        self._below = shortest_paths(self._heap, toward, banned) if len(cut) > 1 else toward
        self._trees = [*preferred.better_searches(self._heap, toward, banned), self._below]
        starts = self._heap.graph.indices[cut]
        self._positions = np.array([tree.positions(starts) for tree in self._trees])
        self._best_trees = np.argmax(self._positions >= 0, axis=0)  # for each edge of the cut
        self._to_keys, self._key_positions = _toward_weak_keys(after, toward, starts)
        # The `Path.holder` and the `Path.marks` of each reference of the cut.
        self.holders, self._marks = np.zeros((2, len(cut)), np.int32)

    @property
    def paths(self) -> list[Path]:
        return list(self._by_fingerprint.values())

    def _from_cut(self, at: int) -> Array:
        """Return the edges from reference number `at` of the cut to the target, or its weak key."""
        best = self._best_trees[at]
        tree, position = self._trees[best], int(self._positions[best, at])
        if self._key_positions[at] >= 0:
            tree, position = self._to_keys, int(self._key_positions[at])
        rest = tree.edges_from(position) if position >= 0 else ids()
        return appended(self._cut[at], rest).astype(np.int32)

    def _through_cut(self, at: int) -> Array:
        """Return the edges from a root to the target, through reference number `at` of the cut."""
        before = self._above.edges_from(int(self._sources[at]))[::-1]
        return np.concatenate([before, self._from_cut(at)])

    def _add(self, path: Path) -> None:
        """Record a path, merging it with any that has the same fingerprint and marked step."""
        key = fingerprints.of_path(self._heap, path.root, path.edges)
        if path.mark is not None:
            is_to_key = (self._key_positions[self._cut == path.mark] >= 0).any()
            path = replace(path, ends_in_weak_key=bool(is_to_key))
            above_mark = path.edges[: int(np.argmax(path.edges == path.mark))]
            key ^= fingerprints.of_path(self._heap, path.root, above_mark) >> 1
        if (known := self._by_fingerprint.get(key)) is not None:
            marks = known.marks + (0 if path.holder == known.holder else path.marks)
            path = replace(known, count=known.count + path.count, sibling=path.edges, marks=marks)
        self._by_fingerprint[key] = path

    def add_through_cut(self) -> None:
        """Add the shortest path through each reference of the cut."""
        heap, below = self._heap, self._below
        below_tokens = fingerprints.tree_tokens(heap, below, name_tops=False)
        above = fingerprints.of_tree(heap, self._above)[self._sources]
        places = combined(above, fingerprints.tokens(heap, self._cut))
        endings = fingerprints.of_tree(heap, below, below_tokens)[self._positions[-1]]
        endings[self._key_positions >= 0] = 0
        keys = combined(places, endings)
        order, bounds = groups(keys)
        for start, end in sorted(itertools.pairwise(bounds), key=lambda run: order[run[0]]):
            members = order[start:end]
            members = members[np.argsort(self._best_trees[members], kind="stable")]
            first, last = int(members[0]), int(members[-1])
            edges = self._through_cut(first)
            sibling = self._through_cut(last) if last != first else None
            root, mark = int(heap.sources[edges[0]]), int(self._cut[first])
            count, holder = int(end - start), int(places[first] >> 33)
            self.holders[members], self._marks[members] = holder, count
            self._add(Path(root, edges, mark, count, sibling, holder=holder, marks=count))

    def add_undroppable(self, fixed: SearchTree) -> None:
        """Add the paths from roots that hold a target with nothing to drop on the way."""
        positions = np.flatnonzero(self._heap.root[fixed.nodes])
        self.left_out += max(0, len(positions) - MAX_OTHER_PATHS)
        for position in positions[:MAX_OTHER_PATHS].tolist():
            self._add(Path(int(fixed.nodes[position]), fixed.edges_from(position)))

    def add_converging(self) -> None:
        """Add the paths from other starts that join a known path above its marked reference."""
        heap, after = self._heap, self._after
        sources = heap.sources[self._cut]
        seeds = sources[heap.passable_junctions[sources] == OPEN]
        if not len(seeds):
            return
        passable = heap.passable_junctions.copy()
        passable[after.lost] = BLOCKED
        junctions = heap.search(seeds, passable, backward=True, banned=after.banned)
        # A path enters the junctions by an edge of their border, or starts among them, in C.
        entries, outer = junctions.border, heap.sources[junctions.border]
        native = junctions.nodes[heap.root[junctions.nodes] == Root.NATIVE]
        origins = np.where(heap.hubs[outer], entries, heap.origin[outer])
        origins = np.concatenate([origins, seed_origins(native)])
        new = np.sort(np.unique(origins, return_index=True)[1])
        new = new[~is_among(origins[new], _origins(heap, self._above)[self._sources])]
        if not len(new):
            return

        self.routes_left_out += max(0, len(new) - MAX_OTHER_PATHS)
        inside = shortest_paths(heap, junctions, after.banned)
        first_inside = inside.positions(np.concatenate([heap.graph.indices[entries], native]))
        for at in new[:MAX_OTHER_PATHS].tolist():
            edges = inside.edges_from(int(first_inside[at]))
            if at < len(entries):
                root, outside = heap.path_to(int(outer[at]), self._via)
                edges = np.concatenate([outside, entries[at : at + 1], edges])
            else:
                root = int(native[at - len(entries)])
            reached = heap.graph.indices[edges[-1]] if len(edges) else root
            joined = int(np.argmax(sources == reached))
            holder, marks = int(self.holders[joined]), int(self._marks[joined])
            alike = np.flatnonzero((sources == reached) & (self.holders == holder))
            first, last = (np.concatenate([edges, self._from_cut(n)]) for n in (joined, alike[-1]))
            sibling, mark = last if len(alike) > 1 else None, int(self._cut[joined])
            self._add(Path(root, first, mark, len(alike), sibling, holder=holder, marks=marks))


def _toward_weak_keys(after: AfterDrop, toward: SearchTree, starts: Array) -> tuple[Tree, Array]:
    """Search back from the keys of the weak dictionaries' entries that still hold the targets.

    Also return the position there of each of `starts` that leads to no target itself, or else -1.
    """
    heap, targets = after.heap, toward.nodes[toward.parents < 0]
    nothing = toward, np.full(len(starts), -1)
    if not len(heap.graph.weak_references) or after.is_unrooted[targets].all():
        return nothing
    search = partial(heap.search, backward=True, banned=after.banned)
    passable = heap.is_rooted & ~heap.hubs
    direct = search(targets, passable)
    keys = watched_by(heap, heap.links.edges_into(direct.nodes))
    if (keys < 0).all():
        return nothing
    found = search(distinct(keys[keys >= 0]), passable)
    return found, np.where(direct.positions(starts) < 0, found.positions(starts), -1)


def _origins(heap: Heap, tree: Tree) -> Array:
    """Return the origin of the path to each position of a tree, encoded as in `Heap.origin`."""
    leaves_hub = (tree.parents >= 0) & heap.hubs[tree.nodes[tree.parents]]
    nearest = marked_ancestors(tree.parents, leaves_hub | (tree.parents < 0), False)
    return np.where(leaves_hub[nearest], tree.via[nearest], seed_origins(tree.nodes[nearest]))
