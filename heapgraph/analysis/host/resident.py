"""A snapshot's resident memory, and its change between two."""

from collections.abc import Iterator

from heapgraph._wording import format_size, printable
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.host.causes import findings_in, grown_amounts, whole_amounts
from heapgraph.analysis.host.ledger import bytes_in_children, children_of, left_by_use, parts_of
from heapgraph.analysis.index.heap import Heap
from heapgraph.graph.parts import Part
from heapgraph.graph.schema import WEIGHED, HostFigure
from heapgraph.results.base import Lazy
from heapgraph.results.diff import ResidentChange
from heapgraph.results.host import HostDetails, HostMemory

ONLY_TOTAL = (
    "This system tells only the total. Objects and tensors are counted by their sizes, and "
    "the rest of resident memory is not itemised."
)


def _notes_on_allocators(heap: Heap) -> Iterator[str]:
    """Say which allocators could not be read, or only in part."""
    facts = heap.graph.facts
    if not facts.malloc:
        yield f"This process's malloc could not be read, so its memory is in {Part.OTHER_MAPPINGS}."
    elif facts.malloc != "glibc":
        yield (
            f"The figures for malloc are {printable(facts.malloc)}'s own, which count untouched "
            f"pages too, and so may take from {Part.OTHER_MAPPINGS}."
        )
    if nbytes := facts.host.get(HostFigure.UNREAD_ARENAS):
        yield (
            f"{format_size(nbytes)} of malloc's heaps could not be read, so what is resident of "
            f"that is in {Part.OTHER_MAPPINGS}."
        )
    if facts.host.get(HostFigure.MIMALLOC):
        yield from (note.format(part=Part.OTHER_MAPPINGS) for note in heap.rules.mimalloc_notes)
    if nbytes := facts.host.get(HostFigure.HUGE_PAGES):
        yield (
            f"The process also has {format_size(nbytes)} from the kernel's pool of huge pages, "
            "which does not count as resident and is in no part."
        )
    if facts.host.get(HostFigure.SAVING_CHILDREN):
        yield "A child process was saving a snapshot, which makes its private memory look smaller."


def host_memory(attribution: Attribution) -> HostMemory | None:
    """Break a snapshot's resident memory into parts with advice; None if it was not recorded."""
    heap, facts = attribution.heap, attribution.heap.graph.facts
    if not len(heap.graph.host_memory):
        return None
    amounts = whole_amounts(heap)
    is_itemised = Part.UNKNOWN not in amounts.parts
    details = HostDetails(
        limit=facts.host.get(HostFigure.LIMIT, 0),
        swapped=facts.host.get(HostFigure.SWAPPED, 0),
        findings=findings_in(attribution, amounts),
        notes=list(_notes_on_allocators(heap)) if is_itemised else [ONLY_TOTAL],
    )
    parts = {str(name): nbytes for name, nbytes in amounts.parts.most_common()}
    trimmable = facts.host.get(HostFigure.TRIMMABLE, 0)
    return HostMemory(amounts.parts.total(), parts, trimmable, children_of(heap), details)


def are_weighed_alike(later: Heap, earlier: Heap) -> bool:
    """Tell whether both snapshots have charged malloc's blocks to objects, or neither has."""
    return len({heap.graph.facts.search in WEIGHED for heap in (later, earlier)}) == 1


def resident_change(
    attribution: Attribution,
    earlier: Heap,
    new_objects: int,
    new_weights: int,
    *,
    is_native_leading: bool,
) -> ResidentChange | None:
    """Compare two snapshots' resident memory part by part, or give None unless both recorded it.

    `new_objects` is the net growth of the program's Python objects, and `new_weights` that of the
    malloc bytes which a search has charged to them.
    """
    later = attribution.heap
    if not len(later.graph.host_memory) or not len(earlier.graph.host_memory):
        return None
    is_alike = are_weighed_alike(later, earlier)
    change, before = (parts_of(heap, with_weights=is_alike) for heap in (later, earlier))
    change.subtract(before)
    if not is_alike:
        change[Part.OTHER_MALLOC] -= new_weights
        change[Part.OBJECTS] += new_weights
    by_part = {str(name): nbytes for name, nbytes in change.most_common() if nbytes}
    amounts = grown_amounts(later, earlier, by_part, is_native_leading=is_native_leading)
    findings = Lazy(lambda: findings_in(attribution, amounts))
    in_children = bytes_in_children(later) - bytes_in_children(earlier)
    noise = max(change[Part.OBJECTS] - max(new_objects + new_weights, 0), 0)
    by_imports = noise + min(max(change[Part.FILES], 0), noise)
    return ResidentChange(by_part, in_children, left_by_use(earlier), by_imports, findings)
