"""Finds what a printed path stands for: the objects at it, or the whole of the row that has it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.listing import holder_of, holders
from heapgraph.analysis.holders.objects import ObjectAttribution
from heapgraph.analysis.index.heap import FRAMES, MODULES, Heap
from heapgraph.analysis.index.subtrees import objects_charged_to
from heapgraph.analysis.paths.expressions import frame_name, nodes_at
from heapgraph.analysis.paths.path import Path
from heapgraph.analysis.paths.reader import PathReader
from heapgraph.graph.errors import NotInSnapshotError
from heapgraph.graph.schema import Array
from heapgraph.graph.search import ids
from heapgraph.graph.sets import distinct, is_among
from heapgraph.results.base import details_of
from heapgraph.results.holder import Holder, example_node, total_bytes

MAX_ROWS = 100  # whose expressions are compared


def _completions(heap: Heap, root: int, typed: str) -> list[str]:
    """Return a typed path as it is, and with each part added that a user may leave out."""
    if heap.root[root] not in FRAMES:
        return [typed, f"__main__.{typed}"]
    function, where = frame_name(heap, root)
    return [typed, typed + where, f"{typed} in {function}{where}"]


def _is_printed_as(heap: Heap, row: Holder, typed: str) -> bool:
    return details_of(row.path).expression() in _completions(heap, row.path.root.id, typed.strip())


def storage_rows_at(
    attribution: Attribution, typed: str, nodes: Array, device: str | None
) -> list[Holder]:
    """Find the holders of storages that have a typed path, which leads to `nodes`, largest first.

    There are several if they differ only in role, as a model's parameters and gradients do.
    """
    heap, keys = attribution.heap, attribution.fingerprints
    is_wanted = heap.memory.on_device(heap.memory.device_numbers(attribution.storages), device)
    here = distinct(keys[is_among(attribution.heads, nodes) & is_wanted])[:MAX_ROWS]
    rows = (holder_of(attribution, np.flatnonzero((keys == key) & is_wanted)) for key in here)
    found = (row for row in rows if _is_printed_as(heap, row, typed))
    return sorted(found, key=total_bytes, reverse=True)


def object_row_at(attribution: Attribution, typed: str, nodes: Array) -> Holder | None:
    """Find the largest holder of Python objects that has a typed path, which leads to `nodes`."""
    heap = attribution.heap
    root, _ = heap.path_to(int(nodes[0]))
    # No row has objects of two modules, so the rest of the heap can be left out.
    part = objects_charged_to(heap, ids(root)) if heap.root[root] in MODULES else None
    objects = ObjectAttribution(attribution, part)
    numbers = distinct(objects.rows_of(nodes))
    rows = objects.listing(numbers[numbers >= 0][:MAX_ROWS])
    return next((row for row in rows if _is_printed_as(heap, row, typed)), None)


def _printed_ends(attribution: Attribution, *, of_objects: bool) -> list[tuple[str, int, int]]:
    """List the printed path, the root and the last node of each of the largest holders."""

    def find() -> list[tuple[str, int, int]]:
        rows = ObjectAttribution(attribution).listing() if of_objects else holders(attribution)
        paths = [(row.path.root.id, details_of(row.path)) for row in islice(rows, MAX_ROWS)]
        return [(path.expression(), root, path.end.id) for root, path in paths]

    return attribution.heap.remembered(("printed", of_objects), find)


def nodes_printed_as(attribution: Callable[[], Attribution], heap: Heap, expression: str) -> Array:
    """Resolve a typed path to its objects. One that is abridged must match a holder's path."""
    try:
        return nodes_at(heap, expression)
    except NotInSnapshotError:
        if "..." in expression or "<" in expression or " > " in expression:
            for of_objects in (False, True):
                for printed, root, end in _printed_ends(attribution(), of_objects=of_objects):
                    if printed in _completions(heap, root, expression.strip()):
                        return ids(end)
        raise


def target_for(attribution: Attribution, holder: Holder) -> int | str:
    """Return the `heapgraph retainers` argument for a whole holder: a path, or else an id."""
    if len(holder.storages) == 1 and not details_of(holder.path).entries():
        return holder.storages[0].id
    for expression in _spellings(attribution, holder):
        with suppress(NotInSnapshotError):
            nodes_printed_as(lambda: attribution, attribution.heap, expression)
            return expression
    return example_node(holder).id


def _spellings(attribution: Attribution, holder: Holder) -> Iterator[str]:
    """Yield a holder's printed path, and then others for the case that it cannot be resolved.

    A diff's row may be abridged otherwise than the holder of which it is a part.
    """
    path, heap = details_of(holder.path), attribution.heap
    yield path.expression()
    members = np.flatnonzero(attribution.fingerprints == np.uint64(int(holder.fingerprint, 16)))
    if holder.storages and len(members):
        yield details_of(holder_of(attribution, members).path).expression()
    root, steps = holder.path.root.id, path.steps()
    if len(steps) == path.step_count:
        text = "".join(step.syntax.separator + step.name for step in steps)
        if heap.root[root] in FRAMES:
            yield f"{text.lstrip(' >')} in {''.join(frame_name(heap, root))}"
        else:
            yield PathReader(heap, Path(root, ids())).expression() + text
