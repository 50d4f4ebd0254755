"""Which module made each storage: as it was recorded, or else as its autograd graph suggests."""

import numpy as np

from heapgraph._guard import Hidden
from heapgraph._wording import printable
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.modules.anchors import is_of_types
from heapgraph.analysis.modules.inference import modules_of_nodes
from heapgraph.analysis.modules.tree import ModuleTree
from heapgraph.graph.places import called, is_text
from heapgraph.graph.schema import (
    UNTRAVERSED,
    Array,
    ModuleColumn,
    OriginColumn,
    TensorColumn,
    Trait,
)
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, is_among
from heapgraph.results.retention import Maker

MAX_NESTING = 64  # of the calls of modules
MAX_REFERRERS = 100  # among which a storage's graph is looked for


class StorageMakers(Hidden):
    """The module that made each storage, as arrays with an entry for each row of its table."""

    modules: Array  # or -1
    origins: Array  # its row of the graph's origins, or -1 if it was not recorded
    is_result: Array  # whether an operator of an autograd graph is known to have computed it

    def __init__(self, heap: Heap) -> None:
        count = len(heap.graph.storages)
        self.modules, self.origins = np.full((2, count), -1)
        self.is_result = np.zeros(count, bool)
        self._infer(heap)
        self._read_origins(heap)

    def recorded_as(self, heap: Heap, column: OriginColumn, text: str) -> Array:
        """Tell for each storage whether the operator or phase recorded as making it is `text`."""
        return is_text(heap.graph, appended(heap.graph.origins[:, column], 0)[self.origins], text)

    def _infer(self, heap: Heap) -> None:
        """Assign storages to modules by their autograd graphs.

        A storage is of the node that computed it. One that a node has only saved may have come from
        anywhere, unless Python never saw it, as with the mask that a dropout makes for itself, or
        the copy that autocast makes of an input.
        """
        graph, nodes = heap.graph, heap.graph.nodes_with(Trait.AUTOGRAD)
        if not len(nodes := nodes[heap.visible[nodes]]):
            return
        modules = modules_of_nodes(heap, heap.derived(ModuleTree))
        tensors = heap.memory.tensor_nodes
        edges = graph.edges_of(tensors)
        edges = edges[heap.memory.is_storage(graph.indices[edges])]
        storage_of = np.full(graph.node_count, -1, np.int32)
        storage_of[heap.sources[edges]] = graph.indices[edges] - graph.first_storage

        def assign(nodes: Array, tensors: Array) -> None:
            """Give the storage of each tensor the module of the matching autograd node."""
            storages = storage_of[tensors]
            rows = storages[storages >= 0]
            self.modules[rows], self.is_result[rows] = modules[nodes[storages >= 0]], True

        saved, computed = graph.edges_of(nodes), heap.links.edges_into(nodes)
        computed = computed[graph.has_trait(heap.sources[computed], Trait.TENSOR)]
        results = called(graph, saved, heap.rules.saved_results, UNTRAVERSED, dotted=False)
        views = tensors[graph.tensors[:, TensorColumn.IS_VIEW] != 0]
        computed = computed[~is_among(heap.sources[computed], views)]
        # A detached alias is made by Python, so it has an object. A view has its base.
        seen = storage_of[tensors[tensors < graph.object_count]]
        unseen = saved[~is_among(storage_of[graph.indices[saved]], seen)]
        inner = unseen[~is_among(graph.indices[unseen], views)]
        for edges in (inner, results):  # the last assignment counts
            assign(heap.sources[edges], graph.indices[edges])
        assign(graph.indices[computed], heap.sources[computed])

        casts = computed[is_of_types(graph, graph.indices[computed], heap.rules.cast_nodes)]
        autocast = unseen[
            is_among(storage_of[graph.indices[unseen]], storage_of[heap.sources[casts]])
        ]
        assign(heap.sources[autocast], graph.indices[autocast])

    def _read_origins(self, heap: Heap) -> None:
        """Assign storages to the modules that were recorded as running when they were made."""
        graph, tree = heap.graph, heap.derived(ModuleTree)
        nodes, rows = graph.origins.T[[OriginColumn.NODE, OriginColumn.MODULE]]
        is_storage = heap.memory.is_storage(nodes)
        modules = np.full(len(graph.modules) + 1, -1)  # of each row; the last stands for none
        modules[rows[~is_storage]] = tree.modules_of(nodes[~is_storage])
        modules[-1] = -1

        # A module that is in no model, such as a loss made on the spot, counts as its caller.
        is_loose = tree.are_loose()
        callers = appended(graph.modules[:, ModuleColumn.PARENT], -1)
        for _ in range(MAX_NESTING):
            if not (climbs := is_loose[modules[rows]] & (callers[rows] >= 0)).any():
                break
            rows = np.where(climbs, callers[rows], rows)
        storages = nodes[is_storage] - graph.first_storage
        self.modules[storages] = modules[rows[is_storage]]
        self.origins[storages] = np.flatnonzero(is_storage)


def innermost_module(heap: Heap, running: Array) -> str | None:
    """Name the first of the running modules that is part of a model, or else the last of them."""
    tree = heap.derived(ModuleTree)
    modules = tree.modules_of(running)
    modules = modules[modules >= 0]
    found = [*modules[~tree.are_loose()[modules]].tolist(), *modules[-1:].tolist()]
    return tree.name(heap, found[0]) if found else None


def maker_of(heap: Heap, storage: int) -> Maker | None:
    """Return the module and operator that made a storage, if recorded or shown by its graph."""
    graph, row = heap.graph, storage - heap.graph.first_storage
    if row < 0:
        return None
    users = heap.sources[heap.links.edges_into(ids(storage), MAX_REFERRERS)]
    around = appended(
        graph.indices[graph.edges_of(users)],
        heap.sources[heap.links.edges_into(users, MAX_REFERRERS)],
    )
    is_recorded = (graph.origins[:, OriginColumn.NODE] == storage).any()
    if not is_recorded and not graph.has_trait(around, Trait.AUTOGRAD).any():
        return None
    makers, tree = heap.derived(StorageMakers), heap.derived(ModuleTree)
    module = tree.name(heap, int(makers.modules[row])) if makers.modules[row] >= 0 else ""
    if not is_recorded:
        # Code that calls the parts of a model in turn looks like that model's own.
        is_known = module and tree.parents[makers.modules[row]] >= 0
        return Maker(module, "", "", True) if is_known else None
    texts = graph.origins[makers.origins[row], [OriginColumn.OPERATOR, OriginColumn.PHASE]]
    operator, phase = (printable(graph.string(text)) for text in texts)
    return Maker(module, operator, phase, False)
