"""Turns paths into the boxes and arrows of a drawing."""

from collections.abc import Sequence

from heapgraph.analysis.index import naming
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.memory import ARRAYS
from heapgraph.analysis.paths.nodes import allocation_stack
from heapgraph.analysis.paths.reader import PathReader
from heapgraph.graph.search import ids
from heapgraph.results.path import Gap, Step
from heapgraph.results.picture import Arrow, Box, BoxKind, Picture

MAX_BOXES = 60


def box(heap: Heap, node: int) -> Box:
    """Build the box that draws one node."""
    graph, memory = heap.graph, ids(node)
    kind: BoxKind = "root" if heap.root[node] else "object"
    if heap.memory.is_storage(node):
        kind = "storage"
    elif graph.has_trait(node, ARRAYS):
        kind, memory = "tensor", graph.indices[graph.edges_of(memory)]
    storages = memory[heap.memory.is_storage(memory)]
    stack = allocation_stack(heap, int(storages[0])) if len(storages) else ()
    return Box(kind, naming.describe(heap, node), naming.root_title(heap, node), stack)


def _outline(reader: PathReader, exits: list[int]) -> list[Step | Gap]:
    """List the steps of a path to draw. Its loop is outlined alone, to look alike in every path."""
    items = reader.outline(reader.length)
    if not reader.loop_steps:
        return items
    last = next(at for at, item in enumerate(items) if isinstance(item, Step) and item.closes_loop)
    return reader.outline(reader.loop_steps, exits) + items[last + 1 :]


def _arrows_along(reader: PathReader, exits: list[int]) -> list[Arrow]:
    """Make an arrow for each step that a path shows, and one for each run that it leaves out."""
    arrows, reached, gap = [], reader.path.root, None
    for item in _outline(reader, exits):
        if isinstance(item, Gap):
            gap = item
            continue
        reference = item.reference
        if gap is not None:
            arrows.append(Arrow(reached, reference.source.id, gap, "gap"))
        reached, gap = reference.target.id, None
        arrows.append(
            Arrow(reference.source.id, reached, reference.name, "cut" if item.is_marked else "path")
        )
    return arrows


def picture(heap: Heap, readers: Sequence[PathReader]) -> Picture:
    """Build a diagram of as many whole paths as fit in MAX_BOXES boxes."""
    boxes: dict[int, Box] = {}
    arrows: dict[tuple[int, int, str | Gap], Arrow] = {}
    for reader in readers:
        exits = [each.lap_steps - 1 for each in readers if each.path.root == reader.path.root]
        along = _arrows_along(reader, exits)
        ends = (node for arrow in along for node in (arrow.source, arrow.target))
        new = [node for node in dict.fromkeys([reader.path.root, *ends]) if node not in boxes]
        if boxes and len(boxes) + len(new) > MAX_BOXES:
            return Picture(boxes, list(arrows.values()), is_truncated=True)
        boxes |= {node: box(heap, node) for node in new}
        for arrow in along:
            key = arrow.source, arrow.target, arrow.label
            if key not in arrows or arrow.kind == "cut":
                arrows[key] = arrow
    return Picture(boxes, list(arrows.values()), is_truncated=False)
