"""Finds the small slices that keep large storages alive."""

from collections.abc import Iterator
from math import prod

import numpy as np

from heapgraph._wording import counted, format_size
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.memory import ARRAYS
from heapgraph.analysis.index.steps import are_entries
from heapgraph.analysis.paths.reader import PathReader
from heapgraph.analysis.paths.running import is_inside_pass
from heapgraph.analysis.savings.program import NameUse, ProgramCode
from heapgraph.analysis.savings.saving import MIN_BYTES, Waste
from heapgraph.analysis.source.stored_at import sites_that_stored
from heapgraph.graph.places import called
from heapgraph.graph.schema import (
    ALL_KINDS,
    Array,
    Backed,
    ResidencyColumn,
    Root,
    TensorColumn,
    Trait,
)
from heapgraph.graph.search import ids
from heapgraph.graph.sets import appended, distinct, is_among, positions_in
from heapgraph.libraries.table import Role

MAX_HOLDERS = 5
MAX_USED = 0.25  # of a storage, for its views to count as small
MIN_ENTRIES = 3  # fewer slices than this may be a step's own, which the next step replaces
MAX_BASES = 8  # in a chain of views


def _bytes_of_copies(heap: Heap, views: Array) -> Array:
    """Return the bytes that a copy of each view would take, or infinity where that is unknown."""
    graph, rows = heap.graph, positions_in(heap.memory.tensor_nodes, views)
    sizes = appended(graph.tensors[:, TensorColumn.NBYTES], np.inf)[rows]
    arrays = views[rows < 0]
    _, firsts, kinds = np.unique(graph.descriptor[arrays], return_index=True, return_inverse=True)
    item_bytes, types = dict(heap.rules.item_bytes), map(graph.tensor_type, arrays[firsts].tolist())
    by_kind = [np.inf if s is None else prod(s) * item_bytes.get(t, np.inf) for t, s in types]
    sizes[rows < 0] = np.array(by_kind, float)[kinds]
    return sizes


def _bytes_in_use(heap: Heap) -> Array:
    """Sum for each storage the bytes of its views, without the bases that only those views hold.

    It is infinite where copying the views would not do: a graph or a model has one, say.
    """
    graph, first = heap.graph, heap.graph.first_storage
    storage_of = np.full(graph.node_count, -1, np.int32)
    storage_of[first:] = np.arange(len(graph.storages))
    edges, layers = heap.links.edges_into(np.arange(first, graph.node_count, dtype=np.int32)), []
    for _ in range(MAX_BASES):
        edges = edges[heap.visible[heap.sources[edges]]]
        storage_of[heap.sources[edges]] = storage_of[graph.indices[edges]]
        layers.append(distinct(heap.sources[edges]))
        edges = heap.links.edges_into(layers[-1])
        edges = called(graph, edges, heap.rules.base_references, ALL_KINDS)
    users = distinct(*layers)
    edges = heap.links.edges_into(users)
    edges = edges[heap.visible[heap.sources[edges]] & ~heap.memory.is_storage(heap.sources[edges])]
    edges = edges[~is_among(edges, called(graph, edges, heap.rules.base_references, ALL_KINDS))]
    views = distinct(graph.indices[edges], users[heap.root[users] != 0])

    sizes, onward = _bytes_of_copies(heap, views), graph.edges_of(views)
    is_librarys = graph.has_trait(heap.sources[edges], Trait.AUTOGRAD | Trait.NATIVE_HOLDER)
    with_graphs = heap.sources[onward[graph.has_trait(graph.indices[onward], Trait.AUTOGRAD)]]
    is_fixed = is_among(views, appended(graph.indices[edges[is_librarys]], with_graphs))
    is_fixed |= graph.has_trait(views, Trait.PARAMETER) | ~graph.has_trait(views, ARRAYS)
    sizes[is_fixed | (heap.root[views] != 0)] = np.inf
    totals = np.bincount(storage_of[views], sizes, len(graph.storages)).astype(float)
    is_mapped = graph.residency[:, ResidencyColumn.BACKED] == Backed.BY_FILE
    totals[graph.residency[is_mapped, ResidencyColumn.NODE] - first] = np.inf
    return totals


def _is_passing(program: ProgramCode, edge: int) -> bool:
    """Tell whether the line that has stored a slice may run again and again, or is not known."""
    for site in sites_that_stored(program.heap, edge)[:1]:
        code = program.code(site.function) if site.function.row >= 0 else []
        uses = [
            NameUse(site.function, at) for at, each in enumerate(code) if each.line == site.line
        ]
        return not uses or program.may_recur(uses[:1])
    return True


def _pinned(
    program: ProgramCode, attribution: Attribution, members: Array, all_pinned: Array, used: Array
) -> Waste | None:
    """Describe the slices of one holder, or give None if they are a step's working memory."""
    heap, heads = attribution.heap, distinct(attribution.heads[members])
    path = attribution.path(heads)
    is_native = heap.root[path.root] in (Root.NONE, Root.NATIVE)
    if is_native or not len(path.edges) or is_inside_pass(heap, path.root):
        return None
    edge, storages = int(path.edges[-1]), attribution.storages[members]
    is_collection = len(storages) >= MIN_ENTRIES and are_entries(heap, path.edges).any()
    if not is_collection and _is_passing(program, edge):
        return None
    if any(
        s.function.package in heap.rules.operator_packages for s in sites_that_stored(heap, edge)
    ):
        return None
    if is_collection:  # its newest entry may be counted under a variable that has it too
        entries = heap.graph.indices[heap.graph.edges_of(ids(heap.sources[edge]))]
        is_entry = is_among(attribution.heads[all_pinned], entries)
        storages = distinct(storages, attribution.storages[all_pinned[is_entry]])
    copied = used[storages - heap.graph.first_storage].astype(np.int64)
    whole = format_size(int(heap.memory.nbytes(storages).sum()))
    summary = (
        f"{PathReader(heap, path).expression()} uses {format_size(int(copied.sum()))} of "
        f"{counted(len(storages), 'storage')}, and keeps all {whole} alive."
    )
    method = "clone" if heap.graph.has_trait(heads[0], Trait.TENSOR) else "copy"
    return Waste(storages, summary, f"Store a .{method}() of the slice.", [edge], copied)


def pinning_slices(program: ProgramCode, attribution: Attribution) -> Iterator[Waste]:
    """Yield the storages of each holder that keeps only small slices of them."""
    heap, storages = attribution.heap, attribution.storages
    used = _bytes_in_use(heap)
    own = used[storages - heap.graph.first_storage]
    is_pinned = (own > 0) & (own <= MAX_USED * heap.memory.nbytes(storages))
    is_pinned &= (attribution.roles == Role.PLAIN) & heap.is_rooted[storages]
    members, bounds, sizes = attribution.grouped(np.flatnonzero(is_pinned))
    largest = np.argsort(-sizes, kind="stable")[:MAX_HOLDERS]
    for at in largest[sizes[largest] >= MIN_BYTES].tolist():
        own = members[bounds[at] : bounds[at + 1]]
        if waste := _pinned(program, attribution, own, members, used):
            yield waste
