"""Cuts the dominator tree down to what an icicle can show.

Plumbing and chains are folded into what dominates them, and siblings of one type that are reached
in the same way merge. The largest cells are opened first, so what is left out is small or deep.
"""

import heapq
from dataclasses import dataclass
from typing import Any

import numpy as np

from heapgraph.analysis import naming, shapes
from heapgraph.analysis.holders import Places
from heapgraph.analysis.text import PYTHON, counted, printable
from heapgraph.graph._labels import marked_ancestors
from heapgraph.graph.arrays import rows_of
from heapgraph.graph.schema import Array, Trait
from heapgraph.graph.search import ids
from heapgraph.graph.sets import distinct

MOST_CELLS = 2000  # over all devices
MOST_CELLS_EACH = 600
MOST_CHILDREN = 40
MOST_DEPTH = 24
SMALLEST_SHARE = 1e-4
KINDS = {
    "tensor": Trait.TENSOR | Trait.ARRAY,
    "autograd": Trait.AUTOGRAD,
    "model": Trait.MODEL | Trait.OPTIMIZER,
}


@dataclass
class Cell:
    parent: int
    nbytes: int
    name: str
    detail: str = ""
    path: str = ""
    kind: str = "object"

    def row(self) -> list[Any]:
        return [self.parent, self.nbytes, self.name, self.detail, self.path, self.kind]


class _FoldedTree:
    """The dominator tree by position, over the positions that dominate any weight."""

    def __init__(self, places: Places, nodes: Array, weights: Array) -> None:
        heap, dominance = places.heap, places.dominance
        self.places, self.nodes = places, dominance.nodes
        self.sums = dominance.subtree_sums(nodes, weights)
        heavy = np.flatnonzero(self.sums[1:]) + 1
        ways, at = heap.lineage(self.nodes[heavy], places.via)
        self.keys = np.zeros(len(self.nodes), np.uint64)
        self.keys[heavy] = shapes.combined(
            shapes.tree_shapes(heap, ways)[at], heap.graph.type_of(self.nodes[heavy])
        )

        parents = dominance.parents.copy()
        parents[0] = -1
        is_kept = np.zeros(len(parents), bool)
        is_kept[0], is_kept[heavy] = True, ~heap.is_plumbing(self.nodes[heavy])
        above = marked_ancestors(parents, is_kept, False)[parents[heavy]]
        is_kept[heavy] &= (above == 0) | ~self._continues(heavy, above)
        kept = heavy[is_kept[heavy]]
        self.above = np.zeros(len(parents), np.int32)
        self.above[kept] = marked_ancestors(parents, is_kept, False)[parents[kept]]
        self._children = kept[np.argsort(self.above[kept], kind="stable")]
        self._starts = np.append(0, np.cumsum(np.bincount(self.above[kept], None, len(parents))))

    def _continues(self, lower: Array, upper: Array) -> Array:
        """Whether each is the next link of a chain or of a graph, or its tensor's storage."""
        heap, below, above = self.places.heap, self.nodes[lower], self.nodes[upper]
        has_trait = heap.graph.has_trait
        result: Array = self.keys[lower] == self.keys[upper]
        result |= has_trait(below, Trait.AUTOGRAD) & has_trait(above, Trait.AUTOGRAD)
        result |= heap.is_storage(below) & has_trait(above, KINDS["tensor"])
        return result

    def groups_under(self, members: Array, smallest: float) -> tuple[list[Array], int, int]:
        """The largest groups of children; then the number and the bytes of the other children."""
        children = self._children[rows_of(self._starts, members)]
        order, bounds = shapes.groups(self.keys[children])
        children = children[order]
        sizes = np.diff(np.append(0, np.cumsum(self.sums[children]))[bounds])
        ranked = np.argsort(-sizes, kind="stable")[:MOST_CHILDREN]
        ranked = ranked[sizes[ranked] >= smallest]
        groups = [children[bounds[at] : bounds[at + 1]] for at in ranked]
        return groups, len(children) - sum(map(len, groups)), int(sizes.sum() - sizes[ranked].sum())

    def cell(self, parent: int, members: Array) -> Cell:
        heap, nodes = self.places.heap, self.nodes[members]
        path = self.places.path(nodes)
        steps = len(path.references)
        node = path.references[-1].target.id if steps else path._root
        expression = name = path._expression()
        if steps and (above := self.above[self.places.dominance.position[node]]):
            is_direct = path.references[-1].source.id == self.nodes[above]
            name = ("" if is_direct else "\N{HORIZONTAL ELLIPSIS} ") + path._name(steps - 1)
            if heap.is_storage(node) and not is_direct and path._step_count:
                name = "\N{HORIZONTAL ELLIPSIS} " + path._name(path._step_count - 1)
            if len(nodes) > 1 and heap.graph.has_trait(self.nodes[above], Trait.AUTOGRAD):
                name = "saved for backward"  # under many names, which a shape leaves out
        detail = naming.describe(heap, node)
        if len(nodes) > 1:
            detail = f"{len(nodes):,} \N{MULTIPLICATION SIGN} {naming.type_name(heap, node)}"
        kinds = (kind for kind, traits in KINDS.items() if heap.graph.has_trait(node, traits))
        kind = "tensor" if heap.is_storage(node) else next(kinds, "object")
        kind = "cycle" if heap.is_unrooted[node] else kind
        return Cell(parent, int(self.sums[members].sum()), name, detail, expression, kind)


def _cells(tree: _FoldedTree, title: str, most: int) -> list[Cell]:
    """Parents come before their children, and siblings go from large to small."""
    total = int(tree.sums[0])
    cells = [Cell(-1, total, title)]
    waiting = [(-total, 0, 0, ids(0))]
    while waiting:
        _, at, depth, members = heapq.heappop(waiting)
        groups, others, rest = tree.groups_under(members, total * SMALLEST_SHARE)
        room = max(most - len(cells), 0) if depth < MOST_DEPTH else 0
        for group in groups[:room]:
            cells.append(tree.cell(at, group))
            heapq.heappush(waiting, (-cells[-1].nbytes, len(cells) - 1, depth + 1, group))
        others += sum(map(len, groups[room:]))
        rest += sum(int(tree.sums[group].sum()) for group in groups[room:])
        if others:
            cells.append(Cell(at, rest, counted(others, "more object"), "not shown", kind="rest"))
    return cells


def icicles(places: Places) -> list[dict[str, Any]]:
    """One for each device that has memory, largest first, and one for the objects themselves."""
    heap = places.heap
    rows = heap.storage_rows(places.storages)
    measures = []
    for device in distinct(rows[rows[:, 2] > 0, 0]):
        here, name = rows[:, 0] == device, printable(heap.graph.facts.devices[device])
        measures.append((name, f"All on {name}", places.storages[here], rows[here, 2]))
    measures.sort(key=lambda measure: -measure[3].sum())
    objects = np.flatnonzero(places.dominance.position).astype(np.int32)
    objects = objects[heap.visible[objects]]
    measures.append((PYTHON, "All Python objects", objects, heap.graph.size_of(objects)))
    most = min(MOST_CELLS // len(measures), MOST_CELLS_EACH)
    return [
        {
            "name": name,
            "cells": [c.row() for c in _cells(_FoldedTree(places, nodes, weights), title, most)],
        }
        for name, title, nodes, weights in measures
    ]
