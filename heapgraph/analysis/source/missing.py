"""Says why no line is given for a reference."""

from heapgraph._wording import printable
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.source.hops import Hop, HopKind, hop_of
from heapgraph.analysis.source.sites import StoreSiteIndex
from heapgraph.analysis.source.stored_at import MAX_NESTING, lines_that_stored
from heapgraph.graph.schema import Kind, Trait


def missing_line_notes(heap: Heap, edge: int) -> list[str]:
    """Write a note with the reason if no line is known to have stored an edge's reference."""
    if heap.graph.kind(edge) == Kind.NATIVE_ATTRIBUTE:  # a gradient, which no line stores
        return []
    if lines_that_stored(heap, edge):
        return []
    return [f"No line is given for the marked reference: {_reason(heap, edge)}."]


def _named_hop(heap: Heap, edge: int) -> Hop:
    """Return an edge's hop or, for an entry, that of the nearest named container around it."""
    hop = hop_of(heap, edge)
    for _ in range(MAX_NESTING):
        if hop.kind is not HopKind.ENTRY or heap.via[hop.owner] < 0:
            break
        hop = hop_of(heap, int(heap.via[hop.owner]))
    return hop


def _reason(heap: Heap, edge: int) -> str:
    graph = heap.graph
    if not len(graph.functions) + len(graph.store_sites):
        return "the file has no code"
    if not len(graph.functions):
        return "none of those in this file fits it, and a file of format 2 has no installed code"
    hop, sites = _named_hop(heap, edge), heap.derived(StoreSiteIndex)
    if hop.kind in (HopKind.ENTRY, HopKind.OTHER) or not hop.name:
        return "it has no name that a line of Python could use"
    name = printable(repr(hop.name))
    if hop.kind is HopKind.GLOBAL and graph.has_trait(hop.owner, Trait.MODULE):
        module = graph.label(hop.owner)
        if module not in (each.module for each in sites.code.named("<module>")):
            top_level = f"the top level of {printable(module)} is not in the snapshot"
            return f"no function is seen to store it in {name}, and {top_level}"
    if sites.named(hop.name):
        return f"the lines that store in a {name} cannot be tied to this one"
    return (
        f"no function that has run stores in {name} by that name, so it was done under another, "
        "by compiled code, or at a module's top level"
    )
