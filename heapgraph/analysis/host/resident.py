"""A snapshot's resident memory, and its change between two."""

from collections.abc import Iterator

from heapgraph._wording import format_size, printable
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.host.causes import findings_in, grown_amounts, whole_amounts
from heapgraph.analysis.host.ledger import children_of, left_free, parts_of
from heapgraph.analysis.index.heap import Heap
from heapgraph.graph.arrays import Metadata
from heapgraph.graph.parts import Part
from heapgraph.graph.schema import HostFigure, Search
from heapgraph.results.base import Lazy
from heapgraph.results.diff import ResidentChange
from heapgraph.results.host import HostDetails, HostMemory

ONLY_TOTAL = (
    "This system tells only the total. Objects and tensors are counted by their sizes, and "
    "the rest of resident memory is not itemised."
)


def _notes_on_allocators(facts: Metadata) -> Iterator[str]:
    """Say which allocators could not be read, or only in part."""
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
        yield (
            "torch allocates with its own mimalloc here, which cannot be read. The pages that it "
            f"keeps from freed tensors are in {Part.OTHER_MAPPINGS}."
        )
    if nbytes := facts.host.get(HostFigure.HUGE_PAGES):
        yield (
            f"The process also has {format_size(nbytes)} from the kernel's pool of huge pages, "
            "which does not count as resident and is in no part."
        )


def host_memory(attribution: Attribution) -> HostMemory | None:
    """None if the snapshot has no ledger."""
    heap, facts = attribution.heap, attribution.heap.graph.facts
    if not len(heap.graph.host_memory):
        return None
    amounts = whole_amounts(heap)
    is_itemised = Part.UNKNOWN not in amounts.parts
    details = HostDetails(
        limit=facts.host.get(HostFigure.LIMIT, 0),
        swapped=facts.host.get(HostFigure.SWAPPED, 0),
        findings=findings_in(attribution, amounts),
        notes=list(_notes_on_allocators(facts)) if is_itemised else [ONLY_TOTAL],
    )
    parts = {str(name): nbytes for name, nbytes in amounts.parts.most_common()}
    trimmable = facts.host.get(HostFigure.TRIMMABLE, 0)
    return HostMemory(amounts.parts.total(), parts, trimmable, children_of(heap), details)


def are_weighed_alike(later: Heap, earlier: Heap) -> bool:
    """Whether both snapshots have charged malloc's blocks to objects, or neither has."""
    return (later.graph.facts.search == Search.DONE) == (earlier.graph.facts.search == Search.DONE)


def _private_bytes(heap: Heap) -> int:
    return sum(child.private or 0 for child in children_of(heap))


def resident_change(
    attribution: Attribution, earlier: Heap, new_weights: int
) -> ResidentChange | None:
    """None unless both have a ledger. `new_weights` is the net weight of the new objects."""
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
    findings = Lazy(lambda: findings_in(attribution, grown_amounts(later, earlier, by_part)))
    return ResidentChange(
        by_part, _private_bytes(later) - _private_bytes(earlier), left_free(earlier), findings
    )
