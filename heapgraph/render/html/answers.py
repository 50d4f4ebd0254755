"""The parts of an answer as HTML: what to drop, the paths, and the stack."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from heapgraph._wording import counted, shorten
from heapgraph.render.html.drawing import drawing
from heapgraph.render.html.markup import Html, join, prose, styled, tag
from heapgraph.render.phrases import INSTALLED, stack_title
from heapgraph.render.text import retention as wording
from heapgraph.render.text.paths import PathRow, path_rows
from heapgraph.results.base import details_of
from heapgraph.results.path import RetainingPath
from heapgraph.results.retention import Retention
from heapgraph.results.verdict import Verdict

MAX_PATHS, MAX_MARKS = 6, 3
MAX_STACK_LINES = 8
MAX_OUTER_LINES = 8  # frames of the user's own code, outside the innermost ones

MEANINGS = {
    Verdict.REACHABLE: "A module, a running thread or the interpreter holds it.",
    Verdict.GARBAGE: "Only a reference cycle holds it, until gc.collect() runs.",
    Verdict.UNCOLLECTABLE: "No root holds it, yet gc.collect() will not free it.",
    Verdict.NATIVE: "Only C or C++ code that cannot be inspected holds it.",
}


class Tone(NamedTuple):
    """How an answer speaks of its cut. Only a problem's is red, and says "drop"."""

    style: str  # a class, of the element around the answer
    verb: wording.Verb
    label: str  # before the expression of a marked reference
    mark: str  # beside it, in a path
    mark_of_many: str


BLAMING = Tone("blamed", wording.DROP, "drop", "drop this", "drop these")
NEUTRAL = Tone("neutral", wording.RELEASE, "held by", "held here", "held here")


def badge(verdict: Verdict) -> Html:
    return tag(f"span.badge.{verdict}", str(verdict), title=MEANINGS[verdict])


def remedy(advice: str | None) -> Html | None:
    return tag("p.remedy", prose(advice)) if advice else None


def notes(texts: Iterable[str]) -> Html:
    return join(tag("p.note", prose(text)) for text in texts)


def left_out(count: int, noun: str, rest: str = "", command: str = "") -> Html | None:
    """Render "Not shown: ..." with the command that lists the rest; None if `count` is 0."""
    how = (" To list them: ", tag("code.command", command)) if command else None
    text = f"Not shown: {counted(count, noun)}{rest}."
    return tag("p.left-out", text, how) if count > 0 else None


def _path_row(row: PathRow | str, mark_text: str) -> Html:
    if not isinstance(row, PathRow):
        return tag("tr.aside", tag("td", row, colspan=2))
    mark = tag("span.mark", mark_text) if row.mark else None
    lines = tag("div.stored", f"stored at {', or '.join(row.stored_at)}") if row.stored_at else None
    called = ", or ".join(row.called_from)
    calls = tag("div.stored", f"called from {called}") if called else None
    cells = tag("td.name", row.name), tag("td", row.target, mark, lines, calls)
    return tag("tr.cut" if mark else "tr", *cells)


def path_table(path: RetainingPath, tone: Tone) -> Html:
    """Render a retaining path as a table, with the same rows as its text has."""
    details = details_of(path)
    mark = tone.mark_of_many if details.marks_many else tone.mark
    rows = (_path_row(row, mark) for row in path_rows(path, details.step_count))
    times = tag("span.times", f"{path.count:,} times") if path.count > 1 else None
    return tag("div.path", tag("div.from", details.title(), times), tag("table", rows))


def allocation_stack(stack: Sequence[str], title: str = "Allocated at") -> Html | None:
    """Render an allocation stack: the innermost frames, and the user's outer ones."""
    if not stack:
        return None
    inner = max(len(stack) - MAX_STACK_LINES, 0)
    users = [at for at in range(inner) if not INSTALLED.match(stack[at])][-MAX_OUTER_LINES:]
    lines, previous = [], -1
    for at in [*users, *range(inner, len(stack))]:
        if at > previous + 1:
            lines.append(tag("li.library", f"... {counted(at - previous - 1, 'more frame')} ..."))
        previous, text = at, INSTALLED.sub("", stack[at])
        lines.append(tag("li" if text == stack[at] else "li.library", shorten(text, 160)))
    return join(tag("h4", title), tag("ol.stack", lines))


def _holder_path_tables(retention: Retention, tone: Tone) -> Html:
    details = details_of(retention)
    paths = [holder.path for holder in details.holders[:MAX_PATHS]]
    more = len(details.holders) + details.holders_left_out - len(paths)
    return join((path_table(path, tone) for path in paths), left_out(more, "more holder"))


def _marked_references(retention: Retention, tone: Tone) -> list[Html]:
    """Render the first references of the cut, each with the line of code that stored it."""
    holders = details_of(retention).holders
    paths = {details_of(h.path).marked_expression(): h.path for h in holders if h.path.marked}
    lines = []
    for expression, path in list(paths.items())[:MAX_MARKS]:
        assert path.marked is not None
        places = ", or ".join(path.marked.stored_at[:2])
        stored = tag("span.stored", f"stored at {places}") if places else None
        lines.append(tag("p.marked", tag("span.mark", tone.label), tag("code", expression), stored))
    if len(paths) > MAX_MARKS:
        lines.append(tag("p.hint", f"and {counted(len(paths) - MAX_MARKS, 'more place')}"))
    return lines


def verdict_box(retention: Retention, tone: Tone) -> Html:
    """Render an answer's cut, and what removing that frees."""
    outcome = join(join(styled(line), " ") for line in wording.conclusion(retention, tone.verb))
    return tag("div.verdict", _marked_references(retention, tone), tag("p.outcome", outcome))


def _survivors_view(retention: Retention, tone: Tone) -> Html | None:
    """Render the answer for the target's tensors that would outlive the cut, if there are any."""
    if (survivors := retention.survivors) is None:
        return None
    return join(
        tag("p.headline", styled(wording.survivors_headline(retention))),
        _holder_path_tables(survivors, tone),
        tag("p.outcome", styled(wording.effect_of_cut(survivors, " as well", tone.verb))),
    )


def evidence(retention: Retention, tone: Tone, *, with_drawing: bool) -> Html:
    """Render an answer's paths, notes, allocation stack and, optionally, its drawing."""
    stack = details_of(retention).stack()
    return join(
        tag("p.headline", badge(retention.verdict), styled(wording.headline(retention))),
        _holder_path_tables(retention, tone),
        _survivors_view(retention, tone),
        (tag("p.headline", styled(line)) for line in wording.maker_lines(retention)),
        notes(retention.notes),
        None if stack is None else allocation_stack(stack.lines, stack_title(stack)),
        drawing(details_of(retention).picture(), "The retaining graph", tone.mark)
        if with_drawing
        else None,
    )
