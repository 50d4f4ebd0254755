"""Cycles as HTML: in the report, and on the page that the cycle watcher hands out."""

from heapgraph._wording import counted
from heapgraph.graph.search import ids
from heapgraph.render.html import answers
from heapgraph.render.html.drawing import drawing
from heapgraph.render.html.markup import Html, join, link, tag
from heapgraph.render.html.page import frame, page
from heapgraph.render.phrases import held_by_cycle, node_text
from heapgraph.results.base import details_of
from heapgraph.results.cycle import CycleCensus, CycleKind
from heapgraph.results.report import Judgement

MAX_KINDS = 10
MAX_LISTED_STORAGES = 6


def _cycle_card(kind: CycleKind, keys: dict[int, str], judgement: Judgement | None) -> Html:
    """Render one kind of cycle: its largest example's path, storages and drawing."""
    cycle, storages = kind.largest, kind.largest.storages
    marked = [details_of(cycle.path.marked).edge] if cycle.path.marked else []
    is_blamed = judgement is None or judgement.blames(ids(*marked))
    has_advice = is_blamed or not (judgement and judgement.is_settled)
    tone = answers.BLAMING if is_blamed else answers.NEUTRAL
    listed = [
        tag("li", link(keys.get(storage.id, ""), node_text(storage)))
        for storage in storages[:MAX_LISTED_STORAGES]
    ]
    held = held_by_cycle(cycle.retained_bytes)
    title = f"A cycle holds {held}"
    if kind.cycles > 1:
        title = f"{kind.cycles:,} like cycles hold {held_by_cycle(kind.nbytes)}"
    text = tag(
        "div",
        tag("h3", answers.badge(cycle.verdict), title),
        tag("p.hint", answers.MEANINGS[cycle.verdict]),
        tag("h4", f"The largest, with {held}") if kind.cycles > 1 else None,
        answers.path_table(cycle.path, tone),
        answers.remedy(cycle.path.remedy) if has_advice else None,
        (tag("h4", "Storages"), tag("ul.stack", listed)) if listed else None,
        answers.left_out(len(storages) - len(listed), "smaller storage"),
        answers.allocation_stack(storages[0].allocation_stack) if storages else None,
    )
    picture = drawing(details_of(cycle).picture(), "The cycle", tone.mark)
    return tag(f"article.card.cycle.{tone.style}", text, picture)


def census_title(census: CycleCensus) -> str:
    """Say how many reference cycles there are, and how much memory they hold."""
    if census.cycles == 1:
        return f"A reference cycle holds {held_by_cycle(census.nbytes)}"
    is_partial = census.cycles > sum(kind.cycles for kind in census.kinds) and bool(census.nbytes)
    held = ("at least " if is_partial else "") + held_by_cycle(census.nbytes)
    return f"{counted(census.cycles, 'reference cycle')} hold {held}"


def cycle_views(
    census: CycleCensus, keys: dict[int, str], command: str = "", judgement: Judgement | None = None
) -> Html:
    """Render a card for each kind of cycle. `keys` maps storage ids to their answers' keys.

    Without a `judgement` every cycle is a problem, as those that the watcher reports are.
    """
    kinds = census.kinds[:MAX_KINDS]
    rest = census.cycles - sum(kind.cycles for kind in kinds)
    views = (_cycle_card(kind, keys, judgement) for kind in kinds)
    return join(views, answers.left_out(rest, "more cycle", command=command))


def cycle_page(census: CycleCensus) -> str:
    """Render a self-contained HTML page about these cycles. It is safe in a gc callback."""
    title = census_title(census)
    advice = "To break a loop, drop its marked reference or make it a weak one."
    has_marks = any(kind.largest.path.marked for kind in census.kinds[:MAX_KINDS])
    heading = tag("header.top", tag("h1", title), tag("p.hint", advice) if has_marks else None)
    return page(title, frame([heading, cycle_views(census, {})]))
