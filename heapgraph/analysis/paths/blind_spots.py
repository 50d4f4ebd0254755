"""Notes on what a snapshot could not see."""

import builtins
import sys
from collections.abc import Iterable

import numpy as np

from heapgraph._wording import format_size, listed, printable
from heapgraph.analysis.index import naming
from heapgraph.analysis.index.authorship import top_package
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.paths.path import Path
from heapgraph.analysis.paths.reader import PathReader
from heapgraph.graph.schema import Array, Search, Trait, TypeColumn
from heapgraph.graph.sets import distinct, is_among

NOTE_WIDTH = 1000
MOST_SUSPECTS = 3
LEAST_UNTOUCHED = 2**25
SIZED_PACKAGES = {*sys.stdlib_module_names, "numpy", "torch"}
MOST_COMPARED = 50  # objects of one kind, for the one with the shortest expression


def capture_notes(*heaps: Heap) -> list[str]:
    """What the captures themselves could not read, each note once and safe to print."""
    notes = dict.fromkeys(note for heap in heaps for note in heap.graph.facts.notes)
    return [printable(note, NOTE_WIDTH) for note in notes]


def snapshot_notes(heap: Heap) -> list[str]:
    """All the notes that are about a snapshot as a whole."""
    is_counted = heap.graph.facts.search == Search.COUNTED
    return capture_notes(heap) + ([] if is_counted else more_may_be_held(heap, _unreadable(heap)))


def more_may_be_held(heap: Heap, nodes: Array) -> list[str]:
    """A note for each kind of opaque object among these nodes, unless a search has read it."""
    if heap.graph.facts.search == Search.DONE:
        return []
    unreadable = nodes[heap.graph.has_trait(nodes, Trait.INCOMPLETE)]
    return [
        f"More memory may be held by {meaning}, which cannot be read."
        for meaning in _by_meaning(heap, unreadable)
    ]


def mapped_notes(heap: Heap, targets: Array) -> list[str]:
    """What backs the storages among these nodes, if that is a file or shared memory."""
    mapped = heap.memory.mapped(targets[heap.memory.is_storage(targets)])
    return [
        f"{format_size(nbytes)} is in shared memory, which is freed once every process lets go."
        if file is None
        else f"{format_size(nbytes)} is mapped from {file}, and {format_size(used)} is resident."
        for file, nbytes, used in mapped[:MOST_SUSPECTS]
    ] + _untouched_notes(heap, targets)


def _untouched_notes(heap: Heap, targets: Array) -> list[str]:
    """A note, if much of these storages has never been written, and so takes no memory."""
    memory = heap.memory
    storages = targets[memory.is_storage(targets)]
    nbytes, resident = (int(each(storages).sum()) for each in (memory.nbytes, memory.resident))
    is_much = nbytes - resident >= max(LEAST_UNTOUCHED, nbytes // 2) and not memory.mapped(storages)
    return [f"Only {format_size(resident)} of it is resident."] * is_much


def unweighed_notes(heap: Heap, freed: Array) -> list[str]:
    """A note, if some of these objects are an extension's, and no search has weighed them."""
    graph = heap.graph
    if graph.facts.search not in (Search.NEEDLESS, Search.OMITTED) or graph.facts.malloc != "glibc":
        return []
    objects = freed[freed < graph.object_count]
    starts, ends = graph.indptr[objects], graph.indptr[objects + 1]
    has_only_class = (ends - starts == 1) & graph.has_trait(graph.indices[ends - 1], Trait.CLASS)
    names, leaves = [], objects[(ends == starts) | has_only_class]
    for at in distinct(graph.type_of(leaves)).tolist():
        name = graph.qualified_name(at)
        is_known = name in vars(builtins) or top_package(name) in SIZED_PACKAGES
        is_known |= "." in name and top_package(name) not in heap.libraries  # the user's class
        names += [printable(name)] * (not is_known and not graph.types[at, TypeColumn.TRAITS])
    if not names:
        return []
    what = listed(names[:MOST_SUSPECTS])
    return [f"Any native memory of {what} is not counted. snapshot(native=True) weighs it."]


def finalizers_run(heap: Heap, freed: Array) -> list[str]:
    """A note, if freeing these nodes calls code whose effect cannot be known."""
    if not heap.graph.has_trait(freed, Trait.FINALIZER).any():
        return []
    return [
        "Freeing it calls the function of a weakref.finalize, which may free more, or keep its "
        "arguments. Those are counted as freed."
    ]


def suspects(heap: Heap) -> list[str]:
    """Notes on what an unknown native holder of a tensor could be."""
    notes = []
    for meaning, nodes in _by_meaning(heap, _unreadable(heap)).items():
        place = _shortest_expression(heap, nodes[:MOST_COMPARED].tolist())
        others = f", one of {len(nodes):,}" if len(nodes) > 1 else ""
        notes.append(f"The native holder may be {meaning}: {place}{others}.")
    return notes[:MOST_SUSPECTS]


def _unreadable(heap: Heap) -> Array:
    nodes = heap.graph.nodes_with(Trait.INCOMPLETE)
    shown: Array = nodes[heap.visible[nodes]]
    return shown


def _by_meaning(heap: Heap, nodes: Array) -> dict[str, Array]:
    """The nodes, grouped by what a note calls them. Types of one name share a group."""
    meanings, types = dict(heap.rules.unreadable_types), heap.graph.type_of(nodes)
    types_by_meaning: dict[str, list[int]] = {}
    for first in np.unique(types, return_index=True)[1].tolist():
        name = naming.type_name(heap, int(nodes[first]))
        types_by_meaning.setdefault(meanings.get(name, f"a {name}"), []).append(types[first])
    return {
        meaning: nodes[is_among(types, types_by_meaning[meaning])]
        for meaning in sorted(types_by_meaning)
    }


def _shortest_expression(heap: Heap, nodes: Iterable[int]) -> str:
    expressions = (PathReader(heap, Path(*heap.path_to(node))).expression() for node in nodes)
    return min(expressions, key=lambda text: (len(text), text))
