"""Writes the notes on what a snapshot could not see, or could not confirm."""

import builtins
import sys

import numpy as np

from heapgraph._wording import format_size, listed, printable
from heapgraph.analysis.index import naming
from heapgraph.analysis.index.authorship import top_package
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.paths.reader import expression_of
from heapgraph.graph.schema import (
    WEIGHED,
    AbsentReason,
    Array,
    PossibleEdgeColumn,
    Root,
    SearchOutcome,
    Trait,
    TypeColumn,
)
from heapgraph.graph.sets import distinct, is_among

NOTE_WIDTH = 1000
MAX_SUSPECTS = 3
MIN_UNTOUCHED_BYTES = 2**25
MAX_COMPARED = 50  # objects of one kind, for the one with the shortest expression
MAY_HOLD_OTHERS = (
    "More is possibly freed: other tensors have an unknown native holder, which may be this one."
)
ABSENCES = {
    AbsentReason.IMPORTED: "{} of tensors came by CUDA IPC, and are not counted. That memory is "
    "the sending process's, which cannot free it until they are dropped here.",
    AbsentReason.UNMAPPED: "{} of tensors are asleep, so their memory is unmapped and uncounted.",
    AbsentReason.IN_POOL: "{} of tensors only point into a private pool, and count with that.",
}
SOURCE, TARGET = PossibleEdgeColumn.SOURCE, PossibleEdgeColumn.TARGET


def capture_notes(*heaps: Heap) -> list[str]:
    """Collect the notes on what the captures could not read, each once and safe to print."""
    notes = dict.fromkeys(note for heap in heaps for note in heap.graph.facts.notes)
    return [printable(note, NOTE_WIDTH) for note in notes]


def snapshot_notes(heap: Heap) -> list[str]:
    """Collect all the notes that are about a snapshot as a whole."""
    is_counted = heap.graph.facts.search == SearchOutcome.COUNTED
    unread = [] if is_counted else more_may_be_held(heap, _unreadable(heap))
    return capture_notes(heap) + absent_notes(heap) + unread


def more_may_be_held(heap: Heap, nodes: Array) -> list[str]:
    """Write a note for each kind of opaque object among `nodes`, unless a search has read them."""
    if heap.graph.facts.search in WEIGHED:
        return []
    unreadable = nodes[heap.graph.has_trait(nodes, Trait.INCOMPLETE)]
    return [
        f"More memory may be held by {meaning}, which cannot be read."
        for meaning in _by_meaning(heap, unreadable)
    ]


def mapped_notes(heap: Heap, targets: Array) -> list[str]:
    """Write notes on those target storages that are file-mapped, shared, or mostly not resident."""
    mapped = heap.memory.mapped(targets[heap.memory.is_storage(targets)])
    return [
        f"{format_size(nbytes)} is in shared memory, which is freed once every process lets go."
        if file is None
        else f"{format_size(nbytes)} is mapped from {file}, and {format_size(used)} is resident."
        for file, nbytes, used in mapped[:MAX_SUSPECTS]
    ] + _untouched_notes(heap, targets)


def absent_notes(heap: Heap, nodes: Array | None = None) -> list[str]:
    """Write notes on the storages, of some or of all, that take none of the process's memory."""
    absent, reasons = heap.graph.absent.T
    is_wanted = reasons != AbsentReason.IN_POOL if nodes is None else is_among(absent, nodes)
    sizes = {why: heap.memory.extents(absent[is_wanted & (reasons == why)]) for why in ABSENCES}
    return [ABSENCES[why].format(format_size(int(n.sum()))) for why, n in sizes.items() if len(n)]


def pool_notes(heap: Heap, freed: Array) -> list[str]:
    """Write a note if some of the freed memory is a private pool, which no tensor has."""
    pools = freed[heap.memory.is_storage(freed) & heap.graph.has_trait(freed, Trait.POOL)]
    if not len(pools):
        return []
    amount = format_size(int(heap.memory.nbytes(pools).sum()))
    return [f"{amount} of that is in private pools, which the next empty_cache() returns."]


def _untouched_notes(heap: Heap, targets: Array) -> list[str]:
    """Write a note if much of the target storages was never written, and so takes no memory."""
    memory = heap.memory
    storages = targets[memory.is_storage(targets)]
    nbytes, resident = (int(each(storages).sum()) for each in (memory.nbytes, memory.resident))
    is_much = nbytes - resident >= max(MIN_UNTOUCHED_BYTES, nbytes // 2)
    is_much = is_much and not memory.mapped(storages)
    return [f"Only {format_size(resident)} of it is resident."] if is_much else []


def search_would_weigh(heap: Heap) -> bool:
    """Tell whether a native search, which was not made, could measure extensions' objects."""
    facts, unsearched = heap.graph.facts, (SearchOutcome.NEEDLESS, SearchOutcome.OMITTED)
    return facts.search in unsearched and facts.malloc == "glibc"


def unweighed_notes(heap: Heap, freed: Array) -> list[str]:
    """Write a note if some freed objects are extensions' whose native memory was not measured."""
    graph = heap.graph
    if not search_would_weigh(heap):
        return []
    objects = freed[freed < graph.object_count]
    starts, ends = graph.indptr[objects], graph.indptr[objects + 1]
    has_only_class = (ends - starts == 1) & graph.has_trait(graph.indices[ends - 1], Trait.CLASS)
    names, leaves = [], objects[(ends == starts) | has_only_class]
    sized = {*sys.stdlib_module_names, *heap.rules.sized_packages}
    for at in distinct(graph.type_of(leaves)).tolist():
        name = graph.qualified_name(at)
        is_known = name in vars(builtins) or top_package(name) in sized
        is_known |= "." in name and top_package(name) not in heap.libraries  # the user's class
        if not is_known and not graph.types[at, TypeColumn.TRAITS]:
            names.append(printable(name))
    if not names:
        return []
    what = listed(names[:MAX_SUSPECTS])
    return [f"Any native memory of {what} is not counted. snapshot(native=True) weighs it."]


def finalizers_run(heap: Heap, freed: Array) -> list[str]:
    """Write a note if freeing these nodes calls a finalizer, whose effect cannot be known."""
    if not heap.graph.has_trait(freed, Trait.FINALIZER).any():
        return []
    return [
        "Freeing it calls the function of a weakref.finalize, which may free more, or keep its "
        "arguments. Those are counted as freed."
    ]


def suspects(heap: Heap) -> list[str]:
    """Write notes that name the opaque objects which could be a tensor's unknown native holder."""
    notes = []
    for meaning, nodes in _by_meaning(heap, _unreadable(heap)).items():
        places = (expression_of(heap, node) for node in nodes[:MAX_COMPARED].tolist())
        place = min(places, key=lambda text: (len(text), text))
        others = f", one of {len(nodes):,}" if len(nodes) > 1 else ""
        notes.append(f"The native holder may be {meaning}: {place}{others}.")
    return notes[:MAX_SUSPECTS]


def _unreadable(heap: Heap) -> Array:
    """Return the objects whose references could not all be read."""
    nodes = heap.graph.nodes_with(Trait.INCOMPLETE)
    return nodes[heap.visible[nodes]]


def _by_meaning(heap: Heap, nodes: Array) -> dict[str, Array]:
    """Group nodes by the words that a note uses for their type. Types of one name share a group."""
    meanings, types = dict(heap.rules.unreadable_types), heap.graph.type_of(nodes)
    types_by_meaning: dict[str, list[int]] = {}
    for first in np.unique(types, return_index=True)[1].tolist():
        name = naming.type_name(heap, int(nodes[first]))
        types_by_meaning.setdefault(meanings.get(name, f"a {name}"), []).append(types[first])
    return {
        meaning: nodes[is_among(types, types_by_meaning[meaning])]
        for meaning in sorted(types_by_meaning)
    }


def _place(heap: Heap, node: int) -> str:
    """Name a node for a note: by its C++ variable, or else by its path and type."""
    if naming.is_named_root(heap, node):
        return naming.root_title(heap, node)
    return f"{expression_of(heap, node)} ({naming.type_name(heap, node)})"


def possible_holders(heap: Heap, roots: Array) -> list[str]:
    """Write notes that name the unconfirmed holders of some natively held nodes."""
    guesses, notes = heap.graph.possible_edges, []
    guesses = guesses[is_among(guesses[:, TARGET], roots) & heap.visible[guesses[:, SOURCE]]]
    for source, _, text in guesses[: 4 * MAX_SUSPECTS].tolist():
        holders = ((name, naming.known_holder(heap, name)) for name in heap.graph.lines(text))
        steps = [f"{name} ({known.words})" if known else name for name, known in holders]
        through = printable(f", through {' > '.join(steps)}", 300) if steps else ""
        holder = _place(heap, source) + through
        notes.append(f"It is possibly held by {holder}. Use counts do not confirm that.")
    return list(dict.fromkeys(notes))[:MAX_SUSPECTS]


def possibly_freed(heap: Heap, freed: Array) -> list[str]:
    """Write a note for each freed node that possibly holds more, by an unconfirmed reference."""
    sources = heap.graph.possible_edges[:, SOURCE]
    holders = distinct(sources[is_among(sources, freed)])[:MAX_SUSPECTS].tolist()
    notes = [f"More is possibly freed with {_place(heap, node)}." for node in holders]
    return [MAY_HOLD_OTHERS] if not notes and _may_hold_others(heap, freed) else notes


def _may_hold_others(heap: Heap, freed: Array) -> bool:
    """Tell whether the freed nodes include a C++ object, while some tensor's holder is unknown.

    A stale pointer elsewhere can draw the guess away from a holder, by leaving it unconfirmed.
    """
    has_trait = heap.graph.has_trait
    if not (has_trait(freed, Trait.NATIVE_HOLDER) & ~has_trait(freed, Trait.STORAGE_HANDLE)).any():
        return False
    held = heap.roots_of(Root.NATIVE)
    is_memory = heap.memory.is_storage(held) | has_trait(held, Trait.TENSOR | Trait.TENSOR_MEMORY)
    return bool((is_memory & heap.visible[held]).any())
