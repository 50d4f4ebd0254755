"""Has Graphviz place a picture's boxes and arrows.

Graphviz is given sizes and never text, so it needs no fonts and sees nothing from the heap.
"""

import importlib
import json
import unicodedata
from dataclasses import dataclass

from heapgraph.render.captions import arrow_text, box_lines
from heapgraph.results.picture import Box, Picture

CHARACTER = 7.3  # the advance of the drawing's monospaced font, in pixels
LINE = 16
PADDING = 11
POINTS_PER_INCH = 72

Point = tuple[float, float]


class NoLayoutError(Exception):
    """Says why there is no drawing, and what to do about it."""


@dataclass(frozen=True)
class Curve:
    points: list[Point]  # cubic Bezier segments
    tip: Point
    label: Point


@dataclass(frozen=True)
class PictureLayout:
    size: Point
    boxes: dict[int, tuple[Point, Point]]  # centres and sizes
    curves: list[Curve]  # in the order of the picture's arrows


def _text_width(text: str) -> float:
    return CHARACTER * sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _box_size(box: Box) -> Point:
    lines = list(filter(None, box_lines(box))) or [""]
    return max(map(_text_width, lines)) + 2 * PADDING, LINE * len(lines) + PADDING + 1.0


def _run_graphviz(picture: Picture, sizes: dict[int, Point]) -> bytes:
    """Run dot on boxes of these sizes, and return its layout as JSON."""
    try:
        pygraphviz = importlib.import_module("pygraphviz")
    except ImportError:
        message = "Drawings need heapgraph's html extra: pip install 'pygraphviz>=2'"
        raise NoLayoutError(message) from None
    graph = pygraphviz.AGraph(directed=True, strict=False, ranksep=0.22, nodesep=0.3)
    try:
        for node, (width, height) in sizes.items():
            inches = {"width": width / POINTS_PER_INCH, "height": height / POINTS_PER_INCH}
            graph.add_node(node, shape="box", label="", fixedsize="true", **inches)
        for at, arrow in enumerate(picture.arrows):
            extent = f'WIDTH="{_text_width(arrow_text(arrow)) + PADDING:.0f}" HEIGHT="{LINE}"'
            label = f'<<TABLE BORDER="0" CELLSPACING="0"><TR><TD {extent}></TD></TR></TABLE>>'
            graph.add_edge(arrow.source, arrow.target, id=at, label=label, arrowsize=0.7)
        drawn: bytes = graph.draw(format="json0", prog="dot")
        return drawn
    finally:
        graph.close()


def lay_out(picture: Picture) -> PictureLayout:
    """Have Graphviz place a picture's boxes and arrows, or raise NoLayoutError."""
    sizes = {node: _box_size(box) for node, box in picture.boxes.items()}
    try:
        placed = json.loads(_run_graphviz(picture, sizes))
    except (AttributeError, OSError, ValueError) as error:
        # AttributeError: a collection has interrupted the import of pygraphviz itself.
        raise NoLayoutError(f"Graphviz could not draw this: {error}") from None
    _, _, width, height = map(float, placed["bb"].split(","))

    def point(text: str) -> Point:
        x, y = text.split(",")[-2:]
        return float(x), height - float(y)

    centres = {int(node["name"]): point(node["pos"]) for node in placed["objects"]}
    curves = []
    for edge in sorted(placed.get("edges", ()), key=lambda edge: int(edge["id"])):
        tip, *points = map(point, edge["pos"].split())
        curves.append(Curve(points, tip, point(edge["lp"])))
    boxes = {node: (centres[node], sizes[node]) for node in sizes}
    return PictureLayout((width, height), boxes, curves)
