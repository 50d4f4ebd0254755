"""The trees of the models' modules, with the tensors that each module has registered."""

from collections import defaultdict

import numpy as np

from heapgraph._guard import Hidden
from heapgraph._wording import printable
from heapgraph.analysis.index.heap import FRAMES, USERS_ROOTS, Heap
from heapgraph.analysis.index.tensors import model_parts
from heapgraph.analysis.paths.path import Path
from heapgraph.analysis.paths.reader import PathReader
from heapgraph.graph.arrays import Graph
from heapgraph.graph.places import called
from heapgraph.graph.schema import Array, Kind, Trait, kinds
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, distinct, is_among, positions_in

MAX_REFERRERS = 50  # of a model, among which its variable is looked for


class ModuleTree(Hidden):
    """The modules of all models. A *module* is an index into lists in `named_modules()` order.

    As there, a module that is registered twice counts under its first parent.
    """

    def __init__(self, heap: Heap) -> None:
        graph, models = heap.graph, heap.graph.nodes_with(Trait.MODEL)
        models = models[heap.visible[models]]
        edges, owners = model_parts(graph, models)
        is_module = graph.has_trait(graph.indices[edges], Trait.MODEL)
        below: dict[int, list[int]] = defaultdict(list)
        for owner, edge in zip(owners[is_module].tolist(), edges[is_module].tolist(), strict=True):
            below[owner].append(edge)

        self.nodes: list[int] = []
        self.parents: list[int] = []  # or -1
        self.children: list[list[int]] = []
        self.keys: list[str] = []  # the name under which its parent has each
        self._positions: dict[int, int] = {}
        is_part = np.zeros(graph.node_count, bool)
        is_part[graph.indices[edges[is_module]]] = True
        tree, at = heap.path_tree(models)
        is_librarys = ~is_among(heap.root[tree.nodes[tree.tops()[at]]], USERS_ROOTS)
        for root in models[np.lexsort((is_librarys, is_part[models]))].tolist():
            self._add_model(graph, root, below)

        is_tensor = graph.has_trait(graph.indices[edges], Trait.TENSOR)
        modules = self.modules_of(owners[is_tensor])
        order = np.argsort(modules, kind="stable")
        self.tensors: Array = graph.indices[edges[is_tensor]][order]  # a tied one is there twice
        self.owners: Array = modules[order]
        self.has_tensors: Array = np.bincount(self.owners, minlength=len(self.nodes)) > 0

    def _add_model(self, graph: Graph, root: int, below: dict[int, list[int]]) -> None:
        """Append a model and all its submodules to the lists, in preorder."""
        waiting = [(root, -1, "")]
        while waiting:
            node, parent, key = waiting.pop()
            module = self._positions.setdefault(node, len(self.nodes))
            if module < len(self.nodes):
                continue
            self.nodes.append(node)
            self.parents.append(parent)
            self.keys.append(key)
            self.children.append([])
            if parent >= 0:
                self.children[parent].append(module)
            for edge in reversed(below.get(node, ())):
                name = printable(graph.string(graph.payload(edge)))
                waiting.append((int(graph.indices[edge]), module, name))

    def modules_of(self, nodes: Array) -> Array:
        """Return each node's module index, or -1 if it is no module."""
        known = np.array(self.nodes, np.int64)
        order = np.argsort(known)
        return appended(order, -1)[positions_in(known[order], nodes)]

    def are_loose(self) -> Array:
        """Tell for each module whether it has no parent, child or tensor. Index -1 gives True."""
        parents = np.array(self.parents, np.int64)
        is_loose = appended((parents < 0) & ~self.has_tensors, True)
        is_loose[parents[parents >= 0]] = False
        return is_loose

    def lineage(self, module: int) -> list[int]:
        """List the modules from a module's top-level model down to the module itself."""
        found = []
        while module >= 0:
            found.append(module)
            module = self.parents[module]
        return found[::-1]

    def common_ancestors(self, firsts: Array, seconds: Array) -> Array:
        """Return for each pair of modules the innermost module that contains both, or -1."""
        parents = appended(np.array(self.parents, np.int64), -1)
        while (differ := firsts != seconds).any():  # a parent comes before its children
            firsts, later = np.minimum(firsts, seconds), np.maximum(firsts, seconds)
            seconds = np.where(differ, parents[later], later)
        return firsts

    def caller(self, heap: Heap, module: int) -> int:
        """Return the innermost module at or above one that is no mere container, or -1."""
        uncalled = heap.rules.uncalled_modules
        while module >= 0 and heap.graph.type_name(self.nodes[module]) in uncalled:
            module = self.parents[module]
        return module

    def callers(self, heap: Heap, modules: Array) -> Array:
        """Return the `caller` of each module."""
        present = distinct(modules)
        found = np.array([self.caller(heap, module) for module in present.tolist()], np.int32)
        return found[positions_in(present, modules)]

    def name(self, heap: Heap, module: int) -> str:
        """Return a module's dotted name: its model's path, and then as in `named_modules()`."""
        model, *inner = self.lineage(module)
        path = heap.remembered(("model", model), lambda: model_name(heap, self.nodes[model]))
        return ".".join([path, *(self.keys[at] for at in inner)])


def model_name(heap: Heap, model: int) -> str:
    """Spell a model's path from its last variable on. Of frames, the outermost names it."""
    graph, (root, edges) = heap.graph, heap.path_to(model)
    if heap.root[root] in FRAMES:
        others = heap.links.edges_into(ids(model), MAX_REFERRERS)
        others = others[~is_among(others, called(graph, others, ["self"]))]
        is_temporary = graph.is_kind(others, kinds(Kind.INTERNAL))
        others = others[~(is_temporary & is_among(heap.root[heap.sources[others]], FRAMES))]
        paths = [(*heap.path_to(int(heap.sources[edge])), edge) for edge in others.tolist()]
        paths = [path for path in paths if heap.root[path[0]] in USERS_ROOTS]
        if paths:  # a caller's frame comes after those that it has called
            root, above, edge = min(paths, key=lambda path: (len(path[1]), -path[0]))
            edges = appended(above, edge)
    return PathReader(heap, Path(root, edges)).short_expression()
