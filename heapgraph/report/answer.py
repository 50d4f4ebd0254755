"""The parts of an answer as HTML: paths, stacks, retentions and cycles."""

import re
from collections.abc import Sequence

from heapgraph.analysis.cycles import Cycle
from heapgraph.analysis.heap import Verdict
from heapgraph.analysis.nodes import Storage
from heapgraph.analysis.paths import RetainingPath
from heapgraph.analysis.retention import Retention
from heapgraph.analysis.text import counted, format_bytes, shorten
from heapgraph.graph.search import ids
from heapgraph.report import picture
from heapgraph.report.drawing import drawing
from heapgraph.report.markup import Html, join, tag

MOST_PATHS = 6
MOST_STACK_LINES = 8
MOST_OUTER_LINES = 8  # of the user's own, above those
MOST_LISTED_STORAGES = 6
MOST_DRAWN_STORAGES = 3
MOST_DRAWN_BOXES = 60
INSTALLED = re.compile(r"^.*(site|dist)-packages[/\\]")

MEANINGS = {
    Verdict.REACHABLE: "A module, a running thread or the interpreter holds it.",
    Verdict.GARBAGE: "Only a reference cycle holds it, until gc.collect() runs.",
    Verdict.UNCOLLECTABLE: "No root holds it, yet gc.collect() will not free it.",
    Verdict.NATIVE: "Only C or C++ code that cannot be inspected holds it.",
}


def badge(verdict: str) -> Html:
    return tag(f"span.badge.{verdict}", str(verdict), title=MEANINGS[Verdict(verdict)])


def remedy(advice: str | None) -> Html | None:
    return tag("p.remedy", advice) if advice else None


def left_out(count: int, noun: str, rest: str = "") -> Html | None:
    return tag("p.left-out", f"Not shown: {counted(count, noun)}{rest}.") if count > 0 else None


def path_table(path: RetainingPath) -> Html:
    """The same lines as the printed path."""
    rows = [
        tag(
            "tr.cut" if mark else "tr",
            tag("td.name", name),
            tag("td", target, tag("span.mark", "drop this") if mark else None),
        )
        if target
        else tag("tr.aside", tag("td", name, colspan=2))
        for name, target, mark in path._rows(path._step_count)
    ]
    times = tag("span.times", f"{path.count:,} times") if path.count > 1 else None
    return tag("div.path", tag("div.from", path._title(), times), tag("table", rows))


def allocation_stack(storage: Storage) -> Html | None:
    """The innermost frames, and the user's own from further out."""
    stack = storage.allocation_stack
    if not stack:
        return None
    inner = max(len(stack) - MOST_STACK_LINES, 0)
    users = [at for at in range(inner) if not INSTALLED.match(stack[at])][-MOST_OUTER_LINES:]
    lines, previous = [], -1
    for at in [*users, *range(inner, len(stack))]:
        if at > previous + 1:
            lines.append(tag("li.library", f"... {counted(at - previous - 1, 'more frame')} ..."))
        previous, text = at, INSTALLED.sub("", stack[at])
        lines.append(tag("li" if text == stack[at] else "li.library", shorten(text, 160)))
    return join(tag("h4", "Allocated at"), tag("ol.stack", lines))


def retention_view(retention: Retention) -> Html:
    paths, target = retention.paths[:MOST_PATHS], retention.target
    more = len(retention.paths) + retention._left_out - len(paths)
    outcome, *asides = retention._conclusion()
    shown = picture.of_paths(retention._heap, retention.paths, MOST_DRAWN_BOXES)
    return join(
        tag("p.headline", badge(retention.verdict), retention._headline()),
        map(path_table, paths),
        left_out(more, "more path"),
        tag("p.outcome", tag("b", outcome), " ", " ".join(asides)),
        allocation_stack(target) if isinstance(target, Storage) else None,
        drawing(shown, "The retaining graph"),
    )


def _cycle_picture(cycle: Cycle) -> picture.Picture:
    """The loop, and the ways from it to its largest storages."""
    heap, start = cycle._heap, cycle.path._root
    paths = [cycle.path]
    if others := [storage.id for storage in cycle.storages[1:MOST_DRAWN_STORAGES]]:
        search = heap.flood(ids(start), heap.is_unrooted)
        for at in search.positions(ids(*others)).tolist():
            paths.append(RetainingPath(heap, start, search.edges_from(at)[::-1]))
    return picture.of_paths(heap, paths, MOST_DRAWN_BOXES)


def held_by(cycle: Cycle) -> str:
    nbytes = cycle.retained_bytes
    return format_bytes(nbytes) if nbytes else "tensors whose memory is in use"


def cycle_view(cycle: Cycle, alike: int = 1) -> Html:
    """`alike` cycles have this shape, and this is the largest of them."""
    storages = cycle.storages
    listed = [tag("li", str(storage)) for storage in storages[:MOST_LISTED_STORAGES]]
    times = tag("span.times", f"the largest of {alike:,} like it") if alike > 1 else None
    text = tag(
        "div",
        tag("h3", badge(cycle.verdict), f"A cycle holds {held_by(cycle)}", times),
        tag("p.hint", MEANINGS[cycle.verdict]),
        path_table(cycle.path),
        remedy(cycle.path.remedy),
        (tag("h4", "Storages"), tag("ul.stack", listed)) if listed else None,
        left_out(len(storages) - len(listed), "smaller storage"),
        allocation_stack(storages[0]) if storages else None,
    )
    return tag("article.card.cycle", text, drawing(_cycle_picture(cycle), "The cycle"))


def cycle_views(cycles: Sequence[Cycle], most_shapes: int, most_examined: int) -> Html:
    """One view for each shape among the first cycles."""
    shapes: dict[tuple[str, str], list[Cycle]] = {}
    for cycle in cycles[:most_examined]:
        shapes.setdefault((cycle.fingerprint, cycle.verdict), []).append(cycle)
    groups = list(shapes.values())[:most_shapes]
    views = [cycle_view(group[0], len(group)) for group in groups]
    return join(views, left_out(len(cycles) - sum(map(len, groups)), "more cycle"))
