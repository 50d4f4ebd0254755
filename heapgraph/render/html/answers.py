"""The parts of an answer as HTML: what to drop, the paths, and the stack."""

from collections.abc import Iterable

from heapgraph._wording import counted, shorten
from heapgraph.render.html.drawing import drawing
from heapgraph.render.html.markup import Html, join, styled, tag
from heapgraph.render.phrases import INSTALLED
from heapgraph.render.text.paths import Row, path_rows
from heapgraph.render.text.retention import (
    conclusion,
    headline,
    maker_lines,
    survivors_conclusion,
    survivors_headline,
)
from heapgraph.results.base import details_of
from heapgraph.results.nodes import Storage
from heapgraph.results.path import RetainingPath
from heapgraph.results.retention import Retention
from heapgraph.results.verdict import Verdict

MOST_PATHS, MOST_MARKS = 6, 3
MOST_STACK_LINES = 8
MOST_OUTER_LINES = 8  # of the user's own, above those

MEANINGS = {
    Verdict.REACHABLE: "A module, a running thread or the interpreter holds it.",
    Verdict.GARBAGE: "Only a reference cycle holds it, until gc.collect() runs.",
    Verdict.UNCOLLECTABLE: "No root holds it, yet gc.collect() will not free it.",
    Verdict.NATIVE: "Only C or C++ code that cannot be inspected holds it.",
}


def badge(verdict: Verdict) -> Html:
    return tag(f"span.badge.{verdict}", str(verdict), title=MEANINGS[verdict])


def remedy(advice: str | None) -> Html | None:
    return tag("p.remedy", advice) if advice else None


def notes(texts: Iterable[str]) -> Html:
    return join(tag("p.note", text) for text in texts)


def left_out(count: int, noun: str, rest: str = "", command: str = "") -> Html | None:
    """What a list lacks, and the command that prints it."""
    how = (" To list them: ", tag("code.command", command)) if command else None
    text = f"Not shown: {counted(count, noun)}{rest}."
    return tag("p.left-out", text, how) if count > 0 else None


def _path_row(row: Row | str) -> Html:
    if not isinstance(row, Row):
        return tag("tr.aside", tag("td", row, colspan=2))
    mark = tag("span.mark", row.mark) if row.mark else None
    lines = tag("div.stored", f"stored at {', or '.join(row.stored_at)}") if row.stored_at else None
    cells = tag("td.name", row.name), tag("td", row.target, mark, lines)
    return tag("tr.cut" if mark else "tr", *cells)


def path_table(path: RetainingPath) -> Html:
    """A path, with the same rows as its text has."""
    details = details_of(path)
    rows = map(_path_row, path_rows(path, details.step_count))
    times = tag("span.times", f"{path.count:,} times") if path.count > 1 else None
    return tag("div.path", tag("div.from", details.title(), times), tag("table", rows))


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


def _holder_tables(retention: Retention) -> Html:
    details = details_of(retention)
    paths = [holder.path for holder in details.holders[:MOST_PATHS]]
    more = len(details.holders) + details.holders_left_out - len(paths)
    return join(map(path_table, paths), left_out(more, "more holder"))


def _marks(retention: Retention) -> list[Html]:
    """A line for each of the first references to drop, with the line of code that stored it."""
    holders = details_of(retention).holders
    paths = {details_of(h.path).marked_expression(): h.path for h in holders if h.path.marked}
    lines = []
    for expression, path in list(paths.items())[:MOST_MARKS]:
        assert path.marked is not None
        places = ", or ".join(path.marked.stored_at[:2])
        stored = tag("span.stored", f"stored at {places}") if places else None
        lines.append(tag("p.drop", tag("span.mark", "drop"), tag("code", expression), stored))
    if len(paths) > MOST_MARKS:
        lines.append(tag("p.hint", f"and {counted(len(paths) - MOST_MARKS, 'more place')}"))
    return lines


def verdict_box(retention: Retention) -> Html:
    """The gist of an answer, which must fit the first screen however long its paths are."""
    outcome = join(join(styled(line), " ") for line in conclusion(retention))
    return tag("div.verdict", _marks(retention), tag("p.outcome", outcome))


def _survivors_view(retention: Retention) -> Html | None:
    if (survivors := retention.survivors) is None:
        return None
    return join(
        tag("p.headline", styled(survivors_headline(retention))),
        _holder_tables(survivors),
        tag("p.outcome", styled(survivors_conclusion(survivors))),
    )


def evidence(retention: Retention, *, with_drawing: bool) -> Html:
    """The paths, what could not be seen, and where the memory was made."""
    target = retention.target
    return join(
        tag("p.headline", badge(retention.verdict), styled(headline(retention))),
        _holder_tables(retention),
        _survivors_view(retention),
        (tag("p.headline", styled(line)) for line in maker_lines(retention)),
        notes(retention.notes),
        allocation_stack(target) if isinstance(target, Storage) else None,
        drawing(details_of(retention).picture(), "The retaining graph") if with_drawing else None,
    )
