"""The tree of the paths by which holders are charged, folded so that an icicle can show it.

Plumbing and chains are folded into what they hang from, siblings of one type that are reached by
like paths merge, and a library's modules are gathered under their packages.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from heapgraph._wording import PYTHON, counted
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.index import fingerprints, naming
from heapgraph.analysis.index.heap import MODULES
from heapgraph.analysis.index.memory import ARRAYS
from heapgraph.analysis.index.plumbing import is_plumbing
from heapgraph.analysis.paths.path import path_for_all
from heapgraph.analysis.paths.reader import PathReader
from heapgraph.graph._labels import marked_ancestors, subtree_sums
from heapgraph.graph.arrays import rows_of
from heapgraph.graph.schema import Array, Root, Trait
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, combined, group_sums, groups, is_among
from heapgraph.results.report import Cell

MAX_CHILDREN = 40
MAX_COMPARED = 1000  # members of a group, to find the indices that differ
KINDS = {"tensor": ARRAYS, "autograd": Trait.AUTOGRAD, "model": Trait.MODEL | Trait.OPTIMIZER}
INDIRECT = "\N{HORIZONTAL ELLIPSIS} "
TOP = -1


class BoxMembers(NamedTuple):
    """The objects of one box, as positions in the tree."""

    members: Array
    package: str = ""  # if they are the modules of one


class OwnerTree:
    """The paths to some nodes, each of which has a weight in bytes."""

    def __init__(self, attribution: Attribution, device: str, nodes: Array, nbytes: Array) -> None:
        self._heap = heap = attribution.heap
        self._via = heap.via if device == PYTHON else attribution.via
        tree, self.weighed = heap.path_tree(nodes, self._via)
        self.nodes, self.parents, self.total = tree.nodes, tree.parents, int(nbytes.sum())
        own = np.zeros(len(tree.nodes), np.int64)
        own[self.weighed] = nbytes
        self._sums = subtree_sums(tree.parents, own)
        dominance = attribution.dominance
        self._alone = dominance.subtree_sums(nodes, nbytes)[dominance.position[tree.nodes]]
        self._keys = combined(fingerprints.of_tree(heap, tree), heap.graph.type_of(tree.nodes))

        # A module's variables stand at the top, except among the many objects of the libraries.
        folded = (Root.USER_MODULE,) if device == PYTHON else MODULES
        is_kept = ~is_plumbing(heap.graph, tree.nodes) | (tree.parents < 0)
        is_kept &= ~is_among(heap.root[tree.nodes], folded)
        above = self._kept_above(is_kept)
        inner = np.flatnonzero(is_kept & (above != TOP))
        is_kept[inner] = ~self._continues(inner, above[inner])
        self._above, kept = self._kept_above(is_kept), np.flatnonzero(is_kept)
        self._children = kept[np.argsort(self._above[kept], kind="stable")]
        counts = np.bincount(self._above[kept] - TOP, None, len(tree.nodes) + 1)
        self._starts = appended(0, np.cumsum(counts))

    def _kept_above(self, is_kept: Array) -> Array:
        """Return the nearest kept ancestor of each position, or TOP."""
        return appended(marked_ancestors(self.parents, is_kept, False), TOP)[self.parents]

    def _continues(self, lower: Array, upper: Array) -> Array:
        """Tell for each child whether it just extends its parent's chain, graph or tensor."""
        below, above = self.nodes[lower], self.nodes[upper]
        has_trait = self._heap.graph.has_trait
        result: Array = self._keys[lower] == self._keys[upper]
        result |= has_trait(below, Trait.AUTOGRAD) & has_trait(above, Trait.AUTOGRAD)
        result |= self._heap.memory.is_storage(below) & has_trait(above, ARRAYS)
        return result

    def nbytes(self, members: Array) -> int:
        return int(self._sums[members].sum())

    def split(self, group: BoxMembers | None) -> tuple[list[BoxMembers], Array]:
        """Group a box's children, or the top's. Returns the largest groups, and the rest."""
        found: list[BoxMembers] = []
        if group is not None and group.package:
            found, children = self._packages(group.members, group.package.count(".") + 2), ids()
        else:
            members = ids(TOP) if group is None else group.members
            children = self._children[rows_of(self._starts, members - TOP)]
        if group is None:
            is_module = self._heap.root[self.nodes[children]] == Root.LIBRARY_MODULE
            found, children = self._packages(children[is_module], 1), children[~is_module]
        order, bounds = groups(self._keys[children])
        children = children[order]
        ranked = np.argsort(-group_sums(self._sums[children], bounds), kind="stable")
        found += [BoxMembers(children[bounds[at] : bounds[at + 1]]) for at in ranked[:MAX_CHILDREN]]
        is_other = np.ones(len(ranked), bool)
        is_other[ranked[:MAX_CHILDREN]] = False
        found.sort(key=lambda each: -self.nbytes(each.members))
        return found, children[np.repeat(is_other, np.diff(bounds))]

    def _packages(self, modules: Array, depth: int) -> list[BoxMembers]:
        """Group modules by the first `depth` parts of their dotted names."""
        by_name: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for at in modules.tolist():
            name = naming.label(self._heap, int(self.nodes[at]))
            by_name[tuple(name.split(".")[:depth])].append(at)
        return [
            BoxMembers(
                ids(*members), ".".join(name) if len(members) > 1 and len(name) == depth else ""
            )
            for name, members in by_name.items()
        ]

    def cell(self, parent: int, group: BoxMembers) -> Cell:
        """Build the icicle's box for a group, with its name, size and kind."""
        heap, members, nbytes = self._heap, group.members, self.nbytes(group.members)
        if group.package:
            return Cell(parent, nbytes, group.package, counted(len(members), "module"))
        nodes = self.nodes[members]
        some = nodes[:: 1 + len(nodes) // MAX_COMPARED]
        reader = PathReader(heap, path_for_all(heap, some, self._via))
        node, expression = reader.end, reader.expression()
        detail = str(naming.describe(heap, node))
        if len(nodes) > 1:
            detail = f"{len(nodes):,} \N{MULTIPLICATION SIGN} {naming.type_name(heap, node)}"
        kinds = (kind for kind, traits in KINDS.items() if heap.graph.has_trait(node, traits))
        kind = "tensor" if heap.memory.is_storage(node) else next(kinds, "object")
        kind = "cycle" if heap.is_unrooted[node] else kind
        above = self._above[members[np.argmax(nodes == node)]]
        name = expression if above == TOP else self._name_under(int(self.nodes[above]), reader)
        shared = max(nbytes - int(self._alone[members].sum()), 0)
        return Cell(parent, nbytes, name, detail, expression, kind, shared)

    def _name_under(self, owner: int, reader: PathReader) -> str:
        """Name the end of a path relative to `owner`, an object further up that path."""
        last = reader.length - 1
        if reader.path.count > 1 and self._heap.graph.has_trait(owner, Trait.AUTOGRAD):
            return "saved for backward"  # under many names, which a fingerprint leaves out
        if reader.reference(last).source.id == owner:
            return reader.name(last).text
        if self._heap.memory.is_storage(reader.end) and reader.step_count:
            last = reader.step_count - 1
        return INDIRECT + reader.name(last).text

    def rest(self, parent: int, members: Array) -> Cell:
        """Build one box for the siblings that are too small to have their own."""
        types = self._heap.graph.type_of(self.nodes[members])
        largest = np.bincount(types, self._sums[members]).argmax()
        is_main = types == largest
        name = naming.type_name(self._heap, int(self.nodes[members[is_main][0]]))
        detail = f"{'all' if is_main.all() else 'such as'} {name}"
        title = counted(len(members), "smaller object")
        return Cell(parent, self.nbytes(members), title, detail, kind="rest")
