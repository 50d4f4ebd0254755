"""What a drawing shows, whether it becomes DOT or SVG: boxes, and arrows between them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from heapgraph.analysis import naming
from heapgraph.analysis.heap import Heap
from heapgraph.analysis.nodes import Storage
from heapgraph.analysis.paths import RetainingPath
from heapgraph.analysis.retention import stack_lines
from heapgraph.analysis.text import shorten
from heapgraph.graph.schema import Trait
from heapgraph.graph.search import ids

if TYPE_CHECKING:
    import networkx as nx

MOST_BOXES = 200
TEXT_WIDTH = 44

BoxKind = Literal["object", "root", "tensor", "storage"]
ArrowKind = Literal["path", "cut", "gap", "other"]


@dataclass(frozen=True)
class Box:
    title: str
    detail: str
    kind: BoxKind
    tooltip: str


@dataclass(frozen=True)
class Arrow:
    source: int
    target: int
    name: str
    kind: ArrowKind

    @property
    def text(self) -> str:
        return shorten(self.name, TEXT_WIDTH) + ("  (drop this)" if self.kind == "cut" else "")


@dataclass(frozen=True)
class Picture:
    boxes: dict[int, Box]
    arrows: list[Arrow]
    is_truncated: bool


def _stack_under(heap: Heap, node: int) -> list[str]:
    """Where a storage was allocated, or that of a tensor."""
    nodes = ids(node)
    if heap.graph.has_trait(node, Trait.TENSOR | Trait.ARRAY):
        nodes = heap.graph.indices[heap.graph.edges_of(nodes)]
    storages = nodes[heap.is_storage(nodes)]
    return stack_lines(Storage(heap, storages[0])) if len(storages) else []


def _box(heap: Heap, node: int) -> Box:
    description = naming.describe(heap, node)
    kind: BoxKind = "object"
    if heap.is_storage(node):
        kind = "storage"
    elif heap.graph.has_trait(node, Trait.TENSOR | Trait.ARRAY):
        kind = "tensor"
    elif heap.root[node]:
        kind = "root"
    title, _, detail = description.partition(" ")
    lines = [naming.root_title(heap, node), *_stack_under(heap, node)]
    return Box(
        shorten(title.rstrip(","), TEXT_WIDTH), shorten(detail, TEXT_WIDTH), kind, "\n".join(lines)
    )


def _arrows_along(path: RetainingPath) -> list[Arrow]:
    """The steps that the printed path shows, with one arrow for each run that it elides."""
    references, arrows = path.references, []
    at, previous = path._root, -1
    for step in path._shown_steps(len(references)).tolist() if references else ():
        reference = references[step]
        source = reference.source.id
        if step > previous + 1:
            arrows.append(Arrow(at, source, path._gap(previous + 1, step).strip(". "), "gap"))
        at, previous = reference.target.id, step
        is_cut = step == path._marked_step
        arrows.append(Arrow(source, at, reference.name, "cut" if is_cut else "path"))
    return arrows


def of_paths(heap: Heap, paths: Iterable[RetainingPath], most: int = MOST_BOXES) -> Picture:
    """As many whole paths as fit."""
    boxes: dict[int, Box] = {}
    arrows: dict[tuple[int, int, str], Arrow] = {}
    for path in paths:
        steps = _arrows_along(path)
        ends = (node for arrow in steps for node in (arrow.source, arrow.target))
        nodes = dict.fromkeys([path._root, *ends])
        new = [node for node in nodes if node not in boxes]
        if boxes and len(boxes) + len(new) > most:
            return Picture(boxes, list(arrows.values()), True)
        boxes |= {node: _box(heap, node) for node in new}
        for arrow in steps:
            key = arrow.source, arrow.target, arrow.name
            if key not in arrows or arrow.kind == "cut":
                arrows[key] = arrow
    return Picture(boxes, list(arrows.values()), False)


def of_network(heap: Heap, network: "nx.MultiDiGraph[int]") -> Picture:
    arrows = [
        Arrow(
            source,
            target,
            facts["name"],
            "cut" if facts["cut"] else "path" if facts["on_path"] else "other",
        )
        for source, target, facts in network.edges(data=True)
    ]
    return Picture({node: _box(heap, node) for node in network}, arrows, network.graph["truncated"])
