"""Finds what a printed path stands for: the objects at it, or the whole of the row that has it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.objects import ObjectAttribution
from heapgraph.analysis.holders.query import holders
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.tensors import HAS_MEMORY
from heapgraph.analysis.paths.expressions import IN_FUNCTION, nodes_at
from heapgraph.graph.errors import NotInSnapshotError
from heapgraph.graph.schema import Array
from heapgraph.graph.search import ids
from heapgraph.results.base import details_of
from heapgraph.results.holder import Holder, example_of, graph_count, total_bytes

MOST_ROWS = 100  # whose expressions are compared


def _rows(attribution: Attribution, *, with_objects: bool) -> Iterator[Holder]:
    yield from islice(holders(attribution), MOST_ROWS)
    if with_objects:
        yield from islice(ObjectAttribution(attribution).listing(), MOST_ROWS)


def _spellings(row: Holder) -> list[str]:
    """Its path as it is printed, and without the parts that one may leave out."""
    printed = details_of(row.path).expression()
    if place := IN_FUNCTION.fullmatch(printed):
        return [printed, f"{place['steps']} in {place['function']}", place["steps"]]
    return [printed, printed.removeprefix("__main__.")]


def _rows_printed_as(
    attribution: Attribution, expression: str, *, with_objects: bool
) -> Iterator[Holder]:
    rows = _rows(attribution, with_objects=with_objects)
    return (row for row in rows if expression.strip() in _spellings(row))


def storage_row_at(attribution: Attribution, expression: str, nodes: Array) -> Holder | None:
    """The row of storages that a path to these nodes means, if it has more than their own.

    Where other objects lie among the tensors, a larger row of those may have the same path.
    """
    is_tensor = attribution.heap.graph.has_trait(nodes, HAS_MEMORY)
    rows = _rows_printed_as(attribution, expression, with_objects=not is_tensor.all())
    here = (row for row in rows if details_of(row.path).end.id in nodes)  # short names can clash
    row = max(here, key=total_bytes, default=None)
    if row is None or not row.storages:
        return None
    return row if len(nodes) > 1 or graph_count(row) or row.count > 1 else None


def nodes_printed_as(attribution: Callable[[], Attribution], heap: Heap, expression: str) -> Array:
    """The objects at a path. One that Python cannot spell, or is cut short, must be a row's."""
    try:
        return nodes_at(heap, expression)
    except NotInSnapshotError:
        is_unspellable = "..." in expression or "<" in expression or " > " in expression
        if not is_unspellable:
            raise
        row = next(_rows_printed_as(attribution(), expression, with_objects=True), None)
        if row is None:
            raise
    return ids(details_of(row.path).end.id)


def target_for(attribution: Attribution, holder: Holder) -> int | str:
    """What asks about a row on the command line: its path if that has many entries, else an id."""
    expression = details_of(holder.path).expression()
    if "[*]" in expression:
        with suppress(NotInSnapshotError):
            nodes_printed_as(lambda: attribution, attribution.heap, expression)
            return expression
    return example_of(holder).id
