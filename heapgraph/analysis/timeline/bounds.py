"""Finds the bound of the container in which a holder's entries are."""

from typing import NamedTuple

from heapgraph._wording import PYTHON, format_size
from heapgraph.analysis.gpu.ledger import room_on
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.objects import shared_entries
from heapgraph.analysis.host.ledger import bytes_in_children, parts_of
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.source.eviction import evicting_site
from heapgraph.analysis.source.stored_at import place_of
from heapgraph.graph.schema import BoundColumn, HostFigure
from heapgraph.graph.search import ids
from heapgraph.graph.sets import is_among
from heapgraph.results.base import details_of
from heapgraph.results.holder import Holder

MAX_STEPS = 32  # from a path's root, among which the container is looked for


class Bound(NamedTuple):
    """A container that drops its oldest entry when it is full."""

    node: int
    length: int
    max_length: int


class Filling(NamedTuple):
    """How large a bounded container is, and will get."""

    sentence: str
    will_fit: bool


def bound_of(heap: Heap, holder: Holder) -> Bound | None:
    """Return the outermost bounded container on a holder's path, if there is one."""
    rows = heap.graph.bounds
    sources = [each.source.id for each in holder.path.references[:MAX_STEPS]] if len(rows) else []
    sources += [details_of(holder.path).end.id] if shared_entries(heap, holder) else []
    found = [Bound(*row) for row in rows[is_among(rows[:, BoundColumn.NODE], sources)].tolist()]
    return min(found, key=lambda bound: sources.index(bound.node), default=None)


def has_gained_entries(later: Heap, earlier: Heap, holder: Holder) -> bool:
    """Tell whether a holder is in a bounded container that is longer than it was.

    If it is not, then what has grown is inside an entry, and no bound applies to that.
    """
    if (bound := bound_of(later, holder)) is None:
        return False
    rows, address = earlier.graph.bounds, later.graph.addresses(ids(bound.node))[0]
    before = rows[earlier.graph.addresses(rows[:, BoundColumn.NODE]) == address]
    return bool(bound.length > before[:, BoundColumn.LENGTH].sum())


def host_capacity(heap: Heap) -> tuple[int, int]:
    """Return the most host memory that a process may have, or 0, and how much of that is left."""
    facts = heap.graph.facts
    capacity = facts.host.get(HostFigure.LIMIT, 0) or facts.machine_bytes
    return capacity, max(capacity - parts_of(heap).total() - bytes_in_children(heap), 0)


def filling_of(attribution: Attribution, holder: Holder) -> Filling | None:
    """Say how large the bounded container of a holder will get; None if it is in none."""
    heap = attribution.heap
    if (bound := bound_of(heap, holder)) is None:
        return None
    held = heap.memory.bytes_of(attribution.dominance.retained_nodes(bound.node), python=True)
    now = max(sum(held.values()), sum(holder.retained_bytes.values()))
    final = now * bound.max_length // max(bound.length, 1)
    capacity, left = host_capacity(heap)
    needs = [(held.get("cpu", 0) + held.get(PYTHON, 0), left if capacity else None)]
    needs += [(nbytes, room_on(heap.graph, device)) for device, nbytes in held.items()]
    growth = (final - now) / max(sum(held.values()), 1)  # for each byte that it has
    short = [room for nbytes, room in needs if room is not None and nbytes * growth > room]
    sentence = (
        f"{details_of(holder.path).expression()} is filling, with {bound.length:,} of at most "
        f"{bound.max_length:,} entries. When full it will hold about {format_size(final)}"
    )
    if short:
        sentence += f", and only {format_size(short[0])} more is to be had"
    return Filling(f"{sentence}.", not short)


def eviction_doubt(heap: Heap, holder: Holder) -> str | None:
    """Say that a growing holder may have a bound, if the code that fills it suggests one."""
    path = details_of(holder.path)
    entries = [step.reference for step in path.steps() if step.is_wildcard]
    sites = (evicting_site(heap, details_of(each).edge) for each in entries)
    if (site := next(filter(None, sites), None)) is None:
        return None
    return (
        f"{path.expression()} is growing, but {place_of(heap, site)} seems to hold it to a length. "
        "Run for longer, until it is full."
    )
