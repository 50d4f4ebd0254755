"""The text in a picture's boxes and on its arrows, for DOT and SVG alike."""

from heapgraph._wording import shorten
from heapgraph.render.phrases import gap_text
from heapgraph.render.text.paths import stack_lines
from heapgraph.results.path import Gap
from heapgraph.results.picture import Arrow, Box

WIDTH = 44


def box_lines(box: Box) -> tuple[str, str]:
    """Return the two lines of text in a box of a drawing. The second may be empty."""
    return shorten(box.description.kind, WIDTH), shorten(box.description.detail, WIDTH)


def tooltip(box: Box) -> str:
    return "\n".join([box.title, *map(str, stack_lines(box.allocation_stack))])


def arrow_text(arrow: Arrow, mark: str = "drop this") -> str:
    name = gap_text(arrow.label) if isinstance(arrow.label, Gap) else arrow.label
    return shorten(name, WIDTH) + (f"  ({mark})" if arrow.kind == "cut" else "")
