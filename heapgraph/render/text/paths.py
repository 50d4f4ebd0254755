"""A path, and an allocation stack, as text."""

from collections.abc import Sequence
from typing import NamedTuple

from heapgraph._wording import shorten
from heapgraph.render.phrases import INSTALLED, gap_text
from heapgraph.render.text.layout import indented, padded
from heapgraph.render.text.lines import Line, Style, Text, advice, aside
from heapgraph.results.base import details_of
from heapgraph.results.nodes import description_of
from heapgraph.results.path import Gap, RetainingPath
from heapgraph.results.retention import Join

NAME_COLUMN = 44  # longer names and targets stick out, rather than widen their columns
TARGET_COLUMN = 59
TARGET_WIDTH = 100
MAX_STACK_LINES = 4


class PathRow(NamedTuple):
    """One step of a path, as it is shown."""

    name: str
    target: str
    mark: str  # "drop this", or empty
    stored_at: tuple[str, ...]  # the lines that stored a marked reference
    called_from: tuple[str, ...] = ()  # the calls that led to the first of those


def path_rows(path: RetainingPath, end: int) -> list[PathRow | str]:
    """Return a row for each of a path's first `end` steps, with remarks as strings between them."""
    rows: list[PathRow | str] = []
    drop = "drop these" if details_of(path).marks_many else "drop this"
    for step in details_of(path).outline(end):
        if isinstance(step, Gap):
            rows.append(f"... {gap_text(step)} ...")
            continue
        if step.leaves_loop:
            rows.append(f"{f'whose {shorten(step.lap, 60)}' if step.lap else 'which'} also holds")
        name = f"{step.name} (closure)" if step.in_closure else step.name
        target = f"{'back to ' if step.closes_loop else ''}{description_of(step.reference.target)}"
        row = PathRow(name, shorten(target, TARGET_WIDTH), "", ())
        if step.is_marked:
            lines, calls = step.reference.stored_at, step.reference.called_from
            row = row._replace(mark=drop, stored_at=lines, called_from=calls)
        rows.append(row)
    return rows


def path_title(path: RetainingPath) -> str:
    return details_of(path).title() + (f", {path.count:,} times" if path.count > 1 else "")


def step_lines(path: RetainingPath, join: Join | None = None) -> list[Text]:
    """Render a line for each step of a path, up to where it joins an earlier path."""
    step_count = details_of(path).step_count
    end = step_count if join is None else min(max(1, join.step), step_count)
    rows = path_rows(path, end)
    if join is not None and end < step_count:
        rows.append(f"... then as in {join.holder + 1}")
    steps = [row for row in rows if isinstance(row, PathRow)]
    names = min(max((len(row.name) for row in steps), default=0), NAME_COLUMN)
    targets = max((len(row.target) for row in steps if len(row.target) <= TARGET_COLUMN), default=0)

    lines: list[Text] = []
    for row in rows:
        if not isinstance(row, PathRow):
            lines.append(Line("  ", aside(row)))
            continue
        cells = Line("  ", padded(row.name, names), "  ", padded(row.target, targets), "  ")
        mark = f"<- {row.mark}{'; stored at ' if row.stored_at else ''}" if row.mark else ""
        lines.append(Line(cells, Line(mark, *row.stored_at[:1], style=Style.MARK)).stripped())
        others = [Line(f"called from {call}", style=Style.MARK) for call in row.called_from[:1]]
        others += [aside(f"or from {call}") for call in row.called_from[1:]]
        word = "or stored at" if others else "or"
        others += [aside(f"{word} {place}") for place in row.stored_at[1:]]
        places = [*row.called_from, *row.stored_at[1:]]
        for line, place in zip(others, places, strict=True):  # each place under the first
            lines += indented([line], len(cells) + len(mark) - len(line) + len(place))
    return lines


def remedy_lines(path: RetainingPath) -> list[Text]:
    return [advice(path.remedy)] if path.remedy else []


def path_lines(path: RetainingPath) -> list[Text]:
    return [path_title(path), *step_lines(path), *remedy_lines(path)]


def stack_lines(stack: Sequence[str], title: str = "Allocated at") -> list[Text]:
    """Render an allocation stack's innermost frames, always with the innermost of the user's."""
    shown = list(stack[-MAX_STACK_LINES:])
    users = [line for line in stack if not INSTALLED.match(line)]
    if users and users[-1] not in shown:
        shown[:2] = [users[-1], "..."]
    return [f"{title}:", *(f"  {shorten(line, 110)}" for line in shown)] if shown else []
