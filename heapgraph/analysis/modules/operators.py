"""Groups the activations and the temporaries of a step by their operator and their shape.

The operator is the one that was recorded. Without a record it is that of the autograd node which
computed or saved a tensor, or else the call whose result a running function has in a variable.
"""

import re
from collections import Counter

import numpy as np

from heapgraph._wording import format_size, printable
from heapgraph.analysis.holders.attribution import COLLECTION_ROLES, Attribution
from heapgraph.analysis.index.authorship import type_passes
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.modules.by_module import shares_on
from heapgraph.analysis.modules.makers import StorageMakers
from heapgraph.analysis.modules.working import are_working
from heapgraph.analysis.paths.nodes import allocation_stack
from heapgraph.analysis.source.stored_at import place_of, sites_that_stored
from heapgraph.graph.places import called
from heapgraph.graph.schema import (
    UNTRAVERSED,
    Array,
    DescriptorColumn,
    OriginColumn,
    StorageColumn,
    TensorColumn,
    Trait,
    TypeColumn,
)
from heapgraph.graph.sets import appended, combined, distinct, group_sums, groups, is_among
from heapgraph.results.peak import ActivationGroup

MAX_GROUPS = 6
MAX_LINES = 3  # of one group
MIN_SHARE = 0.01  # of the tensors' memory on the device
MAX_VARIABLES = 32  # whose lines are looked for
WORD_STARTS = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")


def _describing_tensors(heap: Heap) -> Array:
    """Return for each storage the largest tensor on it, and of those one that is no view; or -1."""
    graph, table = heap.graph, heap.graph.tensors
    order = np.lexsort((-table[:, TensorColumn.IS_VIEW], table[:, TensorColumn.NBYTES]))
    edges = graph.edges_of(heap.memory.tensor_nodes[order])
    edges = edges[heap.memory.is_storage(graph.indices[edges])]
    found = np.full(len(graph.storages), -1, np.int32)
    found[graph.indices[edges] - graph.first_storage] = heap.sources[edges]  # the last counts
    return found


def _autograd_nodes(heap: Heap) -> tuple[Array, Array]:
    """Return for each storage the node that computed it, and a node that has saved it; or -1."""
    graph, nodes = heap.graph, heap.graph.nodes_with(Trait.AUTOGRAD)
    edges = graph.edges_of(heap.memory.tensor_nodes)
    edges = edges[heap.memory.is_storage(graph.indices[edges])]
    storage_of = np.full(graph.node_count, -1, np.int32)
    storage_of[heap.sources[edges]] = graph.indices[edges] - graph.first_storage
    makers, savers = np.full(
        (2, len(graph.storages) + 1), -1, np.int32
    )  # the last is for no storage

    def is_of(types: tuple[str, ...], some: Array) -> Array:
        return type_passes(graph, some, TypeColumn.NAME, types.__contains__)

    saved = graph.edges_of(nodes[~is_of(heap.rules.leaf_nodes, nodes)])
    savers[storage_of[graph.indices[saved]]] = heap.sources[saved]
    views = heap.memory.tensor_nodes[graph.tensors[:, TensorColumn.IS_VIEW] != 0]
    computed = heap.links.edges_into(nodes)
    computed = computed[~is_among(heap.sources[computed], views)]
    makers[storage_of[heap.sources[computed]]] = graph.indices[computed]
    results = called(graph, saved, heap.rules.saved_results, UNTRAVERSED, dotted=False)
    makers[storage_of[graph.indices[results]]] = heap.sources[results]

    # A node that only reshapes stands for the one before it.
    before = np.arange(graph.node_count + 1, dtype=np.int32)
    before[-1] = -1
    onward = graph.edges_of(nodes[is_of(heap.rules.reshaping_nodes, nodes)])
    onward = onward[graph.has_trait(graph.indices[onward], Trait.AUTOGRAD)]
    before[heap.sources[onward]] = graph.indices[onward]
    return before[makers[:-1]], savers[:-1]


def _operator_of_node(heap: Heap, type_name: str) -> str:
    """Turn the name of an autograd node's type, such as LogSoftmaxBackward0, into log_softmax."""
    name = WORD_STARTS.sub("_", type_name.rpartition("::")[2].rpartition(".")[2]).lower()
    for ending in heap.rules.operator_endings:
        name = name.rpartition(f"_{ending}")[0] or name
    return name


def _recorded_line(heap: Heap, storage: int) -> str:
    """Return the innermost line outside torch that led to a storage, from its import root."""
    folders = sorted(heap.graph.facts.folders, key=len, reverse=True)
    for line in reversed(allocation_stack(heap, storage)):
        inside = (line.removeprefix(f"{each}/") for each in folders if line.startswith(f"{each}/"))
        line = next(inside, line.rpartition("-packages/")[2])
        if line.partition("/")[0] not in heap.rules.operator_packages:
            return line.rpartition("/")[2] if line.startswith("/") else line
    return ""


class _Origins:
    """The operator and the line of each of some storages, as far as they are known."""

    def __init__(self, attribution: Attribution, storages: Array, tensors: Array) -> None:
        heap, graph = attribution.heap, attribution.heap.graph
        rows = storages - graph.first_storage
        self.operators = np.full(len(storages), "", object)
        self.lines = np.full(len(storages), "", object)

        makers, savers = (each[rows] for each in _autograd_nodes(heap))
        nodes = np.where(makers >= 0, makers, savers)
        types = np.where(nodes >= 0, graph.type_of(nodes), -1)
        for kind in distinct(types[types >= 0]).tolist():
            name = graph.string(graph.types[kind, TypeColumn.NAME])
            self.operators[types == kind] = _operator_of_node(heap, name)

        origins = heap.derived(StorageMakers).origins[rows]
        recorded = appended(graph.origins[:, OriginColumn.OPERATOR], -1)[origins]
        for text in distinct(recorded[recorded >= 0]).tolist():
            self.operators[recorded == text] = graph.string(text).rpartition("::")[2].lstrip("_")
        self.is_output = (recorded >= 0) | (makers >= 0) | (savers < 0)

        stacks = graph.storages[rows, StorageColumn.STACK]
        order, bounds = groups(stacks)
        lines = [_recorded_line(heap, each) for each in storages[order[bounds[:-1]]].tolist()]
        self.lines[order] = np.repeat(np.array(lines, object), np.diff(bounds))

        is_working = are_working(attribution, storages)
        self.is_known = (recorded >= 0) | (nodes >= 0) | is_working
        for at in np.flatnonzero(is_working & (recorded < 0))[:MAX_VARIABLES].tolist():
            self._read_variable(heap, at, int(attribution.via[tensors[at]]))

    def _read_variable(self, heap: Heap, at: int, edge: int) -> None:
        """Take a storage's line, and its operator if need be, from the line that has stored it."""
        sites = sites_that_stored(heap, edge)[:1] if edge >= 0 else []
        for site in sites:
            if site.line != site.function.line:  # where a parameter counts as stored
                self.lines[at] = self.lines[at] or place_of(heap, site)
                self.operators[at] = self.operators[at] or site.value.called


def activation_groups(attribution: Attribution, device: str) -> list[ActivationGroup]:
    """List the largest groups of a device's activations and temporaries, largest first."""
    heap, graph = attribution.heap, attribution.heap.graph
    shares = shares_on(attribution, device)
    storages = distinct(shares.storages[is_among(shares.roles, COLLECTION_ROLES)])
    tensors = _describing_tensors(heap)
    storages = heap.memory.largest_first(storages[tensors[storages - graph.first_storage] >= 0])
    tensors = tensors[storages - graph.first_storage]
    origins = _Origins(attribution, storages, tensors)

    numbers = np.unique(origins.operators.astype(str), return_inverse=True)[1]
    labels = graph.descriptors[graph.descriptor[tensors], DescriptorColumn.LABEL]
    known = np.flatnonzero(origins.is_known)
    order, bounds = groups(combined(numbers, origins.is_output, labels)[known])
    members = known[order]
    sizes = group_sums(heap.memory.nbytes(storages[members]), bounds)
    found = []
    for at in np.flatnonzero(sizes >= max(MIN_SHARE * shares.nbytes.sum(), 1)).tolist():
        own = members[bounds[at] : bounds[at + 1]]
        lines = Counter(filter(None, origins.lines[own])).most_common(MAX_LINES)
        dtype, shape = graph.tensor_type(int(tensors[own[0]]))
        group = ActivationGroup(
            operator=printable(origins.operators[own[0]], 60),
            is_output=bool(origins.is_output[own[0]]),
            dtype=printable(dtype),
            shape=shape,
            size=len(own),
            nbytes=int(sizes[at]),
            lines=tuple(printable(line) for line, _ in lines),
        )
        found.append(group)
    return sorted(found, key=lambda group: (-group.nbytes, group.title))[:MAX_GROUPS]


def activation_sentences(attribution: Attribution, device: str) -> list[str]:
    """Describe each of the largest groups in a sentence, with its bytes and its line, if known."""
    sentences = []
    for group in activation_groups(attribution, device):
        place = f", made at {group.lines[0]}" if group.lines else ""
        verb = "takes" if group.size == 1 else "take"
        sentences.append(f"{group.title} {verb} {format_size(group.nbytes)}{place}.")
    return sentences
