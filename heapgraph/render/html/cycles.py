"""Cycles as HTML: in the report, and on the page that the cycle watcher hands out."""

from heapgraph._wording import counted, format_bytes
from heapgraph.render.html import answers
from heapgraph.render.html.drawing import drawing
from heapgraph.render.html.markup import Html, join, link, tag
from heapgraph.render.html.page import frame, page
from heapgraph.render.phrases import held_by_cycle, node_text
from heapgraph.results.base import details_of
from heapgraph.results.cycle import CycleCensus, CycleKind

MOST_KINDS = 10
MOST_LISTED_STORAGES = 6


def _kind_view(kind: CycleKind, keys: dict[int, str]) -> Html:
    cycle, storages = kind.largest, kind.largest.storages
    listed = [
        tag("li", link(keys.get(storage.id, ""), node_text(storage)))
        for storage in storages[:MOST_LISTED_STORAGES]
    ]
    title = f"A cycle holds {held_by_cycle(cycle)}"
    if kind.cycles > 1:
        title = f"{kind.cycles:,} like cycles hold {_held(kind.nbytes)}"
    text = tag(
        "div",
        tag("h3", answers.badge(cycle.verdict), title),
        tag("p.hint", answers.MEANINGS[cycle.verdict]),
        tag("h4", f"The largest, with {held_by_cycle(cycle)}") if kind.cycles > 1 else None,
        answers.path_table(cycle.path),
        answers.remedy(cycle.path.remedy),
        (tag("h4", "Storages"), tag("ul.stack", listed)) if listed else None,
        answers.left_out(len(storages) - len(listed), "smaller storage"),
        answers.allocation_stack(storages[0]) if storages else None,
    )
    return tag("article.card.cycle", text, drawing(details_of(cycle).picture(), "The cycle"))


def _held(nbytes: dict[str, int]) -> str:
    return format_bytes(nbytes) if nbytes else "tensors whose memory is in use"


def census_title(census: CycleCensus) -> str:
    if census.cycles == 1:
        return f"A reference cycle holds {_held(census.nbytes)}"
    is_partial = census.cycles > sum(kind.cycles for kind in census.kinds) and bool(census.nbytes)
    held = "at least " * is_partial + _held(census.nbytes)
    return f"{counted(census.cycles, 'reference cycle')} hold {held}"


def cycle_views(census: CycleCensus, keys: dict[int, str], command: str = "") -> Html:
    """One view for each kind. `keys` has those of the storages' answers, by id."""
    kinds = census.kinds[:MOST_KINDS]
    rest = census.cycles - sum(kind.cycles for kind in kinds)
    views = (_kind_view(kind, keys) for kind in kinds)
    return join(views, answers.left_out(rest, "more cycle", command=command))


def cycle_page(census: CycleCensus) -> str:
    """A self-contained page on these cycles, largest first. It is safe in a gc callback."""
    title = census_title(census)
    advice = "To break a loop, drop its marked reference or make it a weak one."
    has_marks = any(kind.largest.path.marked for kind in census.kinds[:MOST_KINDS])
    heading = tag("header.top", tag("h1", title), tag("p.hint", advice) if has_marks else None)
    return page(title, frame([heading, cycle_views(census, {})]))
