"""A path, and an allocation stack, as text."""

from collections.abc import Sequence
from typing import NamedTuple

from heapgraph._wording import shorten
from heapgraph.render.phrases import INSTALLED, gap_text
from heapgraph.render.text.lines import Line, Style, Text, advice, aside, indented, padded
from heapgraph.results.base import details_of
from heapgraph.results.nodes import description_of
from heapgraph.results.path import Gap, RetainingPath
from heapgraph.results.retention import Join

NAME_COLUMN = 44  # longer names and targets stick out, rather than widen their columns
TARGET_COLUMN = 59
TARGET_WIDTH = 100
MOST_STACK_LINES = 4


class Row(NamedTuple):
    """One step of a path, as it is shown."""

    name: str
    target: str
    mark: str  # "drop this", or nothing
    stored_at: tuple[str, ...]  # of a marked one


def path_rows(path: RetainingPath, end: int) -> list[Row | str]:
    """The first steps of a path, with remarks between them."""
    rows: list[Row | str] = []
    for step in details_of(path).outline(end):
        if isinstance(step, Gap):
            rows.append(f"... {gap_text(step)} ...")
            continue
        if step.leaves_loop:
            rows.append(f"{f'whose {shorten(step.lap, 60)}' if step.lap else 'which'} also holds")
        name = step.name + " (closure)" * step.in_closure
        target = "back to " * step.closes_loop + str(description_of(step.reference.target))
        mark = "drop these" if details_of(path).marks_many else "drop this"
        lines = step.reference.stored_at if step.is_marked else ()
        rows.append(Row(name, shorten(target, TARGET_WIDTH), mark * step.is_marked, lines))
    return rows


def path_title(path: RetainingPath) -> str:
    return details_of(path).title() + (f", {path.count:,} times" if path.count > 1 else "")


def step_lines(path: RetainingPath, join: Join | None = None) -> list[Text]:
    """A line for each step that is shown, up to where the path joins an earlier one."""
    step_count = details_of(path).step_count
    end = step_count if join is None else min(max(1, join.step), step_count)
    rows = path_rows(path, end)
    if join is not None and end < step_count:
        rows.append(f"... then as in {join.holder + 1}")
    steps = [row for row in rows if isinstance(row, Row)]
    names = min(max((len(row.name) for row in steps), default=0), NAME_COLUMN)
    targets = max((len(row.target) for row in steps if len(row.target) <= TARGET_COLUMN), default=0)

    lines: list[Text] = []
    for row in rows:
        if not isinstance(row, Row):
            lines.append(Line("  ", aside(row)))
            continue
        cells = Line("  ", padded(row.name, names), "  ", padded(row.target, targets), "  ")
        mark = f"<- {row.mark}{'; stored at ' * bool(row.stored_at)}" * bool(row.mark)
        lines.append(Line(cells, Line(mark, *row.stored_at[:1], style=Style.MARK)).stripped())
        others = (aside(f"or {place}") for place in row.stored_at[1:])
        lines += indented(others, len(cells) + len(mark) - len("or "))
    return lines


def remedy_lines(path: RetainingPath) -> list[Text]:
    return [advice(path.remedy)] if path.remedy else []


def path_lines(path: RetainingPath) -> list[Text]:
    return [path_title(path), *step_lines(path), *remedy_lines(path)]


def stack_lines(stack: Sequence[str]) -> list[Text]:
    """The innermost frames, and the innermost of the user's own if it is not among them."""
    shown = list(stack[-MOST_STACK_LINES:])
    users = [line for line in stack if not INSTALLED.match(line)]
    if users and users[-1] not in shown:
        shown[:2] = [users[-1], "..."]
    return ["Allocated at:", *(f"  {shorten(line, 110)}" for line in shown)] if shown else []
