"""The page that the cycle watcher hands out."""

from collections.abc import Sequence

from heapgraph.analysis.cycles import Cycle
from heapgraph.analysis.text import counted
from heapgraph.report.answer import cycle_views, held_by
from heapgraph.report.markup import tag
from heapgraph.report.page import page

MOST_SHAPES = 10
MOST_EXAMINED = 100


def cycle_page(cycles: Sequence[Cycle]) -> str:
    """A self-contained page on these cycles, largest first. It is safe in a gc callback."""
    if len(cycles) == 1:
        title = f"A reference cycle holds {held_by(cycles[0])}"
    else:
        title = f"{counted(len(cycles), 'reference cycle')} hold tensors"
    advice = "To break a loop, drop its marked reference or make it a weak one."
    has_marks = any(cycle.path.marked for cycle in cycles[:MOST_SHAPES])
    heading = tag("header.top", tag("h1", title), tag("p.hint", advice) if has_marks else None)
    return page(title, [heading, cycle_views(cycles, MOST_SHAPES, MOST_EXAMINED)])
