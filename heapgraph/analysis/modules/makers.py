"""Which module made each storage: as it was recorded, or else as its autograd graph suggests."""

import numpy as np

from heapgraph._guard import Hidden
from heapgraph._wording import printable
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.models.inference import modules_of_nodes
from heapgraph.analysis.models.tree import ModuleTree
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

MOST_NESTING = 64  # of the calls of modules
MOST_REFERRERS = 100  # among which a storage's graph is looked for


class Makers(Hidden):
    """Arrays with an entry for each row of the graph's storages."""

    modules: Array  # or -1
    origins: Array  # its row of the graph's origins, or -1 if it was not recorded
    is_result: Array  # whether its module is that of the node which computed it

    def __init__(self, heap: Heap) -> None:
        count = len(heap.graph.storages)
        self.modules, self.origins = np.full((2, count), -1)
        self.is_result = np.zeros(count, bool)
        self._infer(heap)
        self._read_origins(heap)
        # What a recorded graph has saved, but no recorded operator made, came from outside it.
        if self.is_result.any() and (self.origins[self.is_result] >= 0).all():
            self.modules[self.origins < 0] = -1

    def have(self, heap: Heap, column: OriginColumn, text: str) -> Array:
        """Whether each storage was recorded with this operator or phase."""
        return is_text(heap.graph, appended(heap.graph.origins[:, column], 0)[self.origins], text)

    def _infer(self, heap: Heap) -> None:
        """The last assignment counts: the node that computed a storage, not one that saved it."""
        graph, nodes = heap.graph, heap.graph.nodes_with(Trait.AUTOGRAD)
        if not len(nodes := nodes[heap.visible[nodes]]):
            return
        modules, tensors = (
            modules_of_nodes(heap, heap.derived(ModuleTree)),
            heap.memory.tensor_nodes,
        )
        edges = graph.edges_of(tensors)
        edges = edges[heap.memory.is_storage(graph.indices[edges])]
        storage_of = np.full(graph.node_count, -1, np.int32)
        storage_of[heap.sources[edges]] = graph.indices[edges] - graph.first_storage

        def assign(nodes: Array, tensors: Array, is_result: bool) -> None:
            storages = storage_of[tensors]
            rows = storages[storages >= 0]
            self.modules[rows], self.is_result[rows] = modules[nodes[storages >= 0]], is_result

        saved, computed = graph.edges_of(nodes), heap.links.edges_into(nodes)
        computed = computed[graph.has_trait(heap.sources[computed], Trait.TENSOR)]
        results = called(graph, saved, heap.rules.saved_results, UNTRAVERSED, dotted=False)
        is_view = is_among(
            heap.sources[computed], tensors[graph.tensors[:, TensorColumn.IS_VIEW] != 0]
        )
        assign(heap.sources[saved], graph.indices[saved], False)
        assign(graph.indices[computed[is_view]], heap.sources[computed[is_view]], False)
        assign(heap.sources[results], graph.indices[results], True)
        assign(graph.indices[computed[~is_view]], heap.sources[computed[~is_view]], True)

    def _read_origins(self, heap: Heap) -> None:
        graph, tree = heap.graph, heap.derived(ModuleTree)
        nodes, rows = graph.origins.T[[OriginColumn.NODE, OriginColumn.MODULE]]
        is_storage = heap.memory.is_storage(nodes)
        modules = np.full(len(graph.modules) + 1, -1)  # of each row; the last stands for none
        modules[rows[~is_storage]] = tree.modules_of(nodes[~is_storage])
        modules[-1] = -1

        # A module that is in no model, such as a loss made on the spot, counts as its caller.
        is_loose = tree.are_loose()
        callers = appended(graph.modules[:, ModuleColumn.PARENT], -1)
        for _ in range(MOST_NESTING):
            if not (climbs := is_loose[modules[rows]] & (callers[rows] >= 0)).any():
                break
            rows = np.where(climbs, callers[rows], rows)
        storages = nodes[is_storage] - graph.first_storage
        self.modules[storages] = modules[rows[is_storage]]
        self.origins[storages] = np.flatnonzero(is_storage)


def innermost_module(heap: Heap, running: Array) -> str | None:
    """The name of the first of some modules' nodes that is part of a model."""
    tree = heap.derived(ModuleTree)
    modules = tree.modules_of(running)
    modules = modules[modules >= 0]
    found = [*modules[~tree.are_loose()[modules]].tolist(), *modules[-1:].tolist()]
    return tree.name(heap, found[0]) if found else None


def maker_of(heap: Heap, storage: int) -> Maker | None:
    """What made a storage, if that was recorded or its graph tells."""
    graph, row = heap.graph, storage - heap.graph.first_storage
    if row < 0:
        return None
    users = heap.sources[heap.links.edges_into(ids(storage), MOST_REFERRERS)]
    around = appended(
        graph.indices[graph.edges_of(users)],
        heap.sources[heap.links.edges_into(users, MOST_REFERRERS)],
    )
    is_recorded = (graph.origins[:, OriginColumn.NODE] == storage).any()
    if not is_recorded and not graph.has_trait(around, Trait.AUTOGRAD).any():
        return None
    makers, tree = heap.derived(Makers), heap.derived(ModuleTree)
    module = tree.name(heap, int(makers.modules[row])) if makers.modules[row] >= 0 else ""
    if not is_recorded:
        # A model stands for all around it too, such as the loss, so it would be a guess.
        is_known = module and makers.is_result[row] and tree.parents[makers.modules[row]] >= 0
        return Maker(module, "", "", True) if is_known else None
    texts = graph.origins[makers.origins[row], [OriginColumn.OPERATOR, OriginColumn.PHASE]]
    operator, phase = (printable(graph.string(text)) for text in texts)
    return Maker(module, operator, phase, False)
