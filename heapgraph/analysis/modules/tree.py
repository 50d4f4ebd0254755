"""The trees of the models' modules, with the tensors that each module has registered."""

from collections import defaultdict

import numpy as np

from heapgraph._guard import Hidden
from heapgraph._wording import printable
from heapgraph.analysis.index.heap import FRAMES, USERS_ROOTS, Heap
from heapgraph.analysis.paths.path import Path
from heapgraph.analysis.paths.reader import PathReader
from heapgraph.graph.arrays import Graph
from heapgraph.graph.places import called
from heapgraph.graph.schema import Array, Kind, Trait, kinds
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, is_among, positions_in

MOST_REFERRERS = 50  # of a model, among which its variable is looked for


def edges_with_owners(graph: Graph, nodes: Array, owners: Array) -> tuple[Array, Array]:
    """The edges out of some nodes, and for each the owner of its node."""
    return graph.edges_of(nodes), np.repeat(owners, graph.indptr[nodes + 1] - graph.indptr[nodes])


def _parts(graph: Graph, models: Array) -> tuple[Array, Array]:
    """The edges to the models' submodules, parameters and buffers, and the model of each."""
    edges, owners = edges_with_owners(graph, models, models)
    is_namespace = graph.is_kind(edges, kinds(Kind.NAMESPACE))
    inner = edges_with_owners(graph, graph.indices[edges[is_namespace]], owners[is_namespace])
    edges, owners = appended(edges, inner[0]), appended(owners, inner[1])
    is_parts = graph.is_kind(edges, kinds(Kind.PARTS))
    edges, owners = edges_with_owners(graph, graph.indices[edges[is_parts]], owners[is_parts])
    is_named = graph.is_kind(edges, kinds(Kind.KEY))
    return edges[is_named], owners[is_named]


class ModuleTree(Hidden):
    """A *module* is a position in these lists, which have the order of `named_modules()`.

    As there, a module that is registered twice counts under its first parent.
    """

    def __init__(self, heap: Heap) -> None:
        graph, models = heap.graph, heap.graph.nodes_with(Trait.MODEL)
        models = models[heap.visible[models]]
        edges, owners = _parts(graph, models)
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
        """The module that each node is, or -1."""
        known = np.array(self.nodes, np.int64)
        order = np.argsort(known)
        modules: Array = appended(order, -1)[positions_in(known[order], nodes)]
        return modules

    def are_loose(self) -> Array:
        """Whether each module has no parent, child or tensor; and last, true for no module."""
        parents = np.array(self.parents, np.int64)
        is_loose = appended((parents < 0) & ~self.has_tensors, True)
        is_loose[parents[parents >= 0]] = False
        return is_loose

    def lineage(self, module: int) -> list[int]:
        """Its model, and then the modules down to this one."""
        found = []
        while module >= 0:
            found.append(module)
            module = self.parents[module]
        return found[::-1]

    def common_ancestor(self, first: int, second: int) -> int:
        """The innermost module that has both in it, or -1."""
        while first != second:  # a parent comes before its children
            first, second = min(first, second), self.parents[max(first, second)]
        return first

    def name(self, heap: Heap, module: int) -> str:
        """As in `named_modules()`, after its model's path."""
        model, *inner = self.lineage(module)
        return ".".join([model_name(heap, self.nodes[model]), *(self.keys[at] for at in inner)])


def model_name(heap: Heap, model: int) -> str:
    """A model's path, from the last variable on. Of running functions, the outermost names it."""
    graph, (root, edges) = heap.graph, heap.path_to(model)
    if heap.root[root] in FRAMES:
        others = heap.links.edges_into(ids(model), MOST_REFERRERS)
        others = others[~is_among(others, called(graph, others, ["self"]))]
        is_temporary = graph.is_kind(others, kinds(Kind.INTERNAL))
        others = others[~(is_temporary & is_among(heap.root[heap.sources[others]], FRAMES))]
        paths = [(*heap.path_to(int(heap.sources[edge])), edge) for edge in others.tolist()]
        paths = [path for path in paths if heap.root[path[0]] in USERS_ROOTS]
        if paths:  # a caller's frame comes after those that it has called
            root, above, edge = min(paths, key=lambda path: (len(path[1]), -path[0]))
            edges = appended(above, edge)
    name = PathReader(heap, Path(root, edges)).expression()
    name = name.partition(" in ")[0] if heap.root[root] in FRAMES else name
    return name.rpartition(" > ")[2] if graph.is_kind(edges, kinds(Kind.CLOSURE)).any() else name
