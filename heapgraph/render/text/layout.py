"""Arranges styled lines in columns and lists, and makes the lines that end an answer."""

import shlex
from collections.abc import Iterable, Sequence

from heapgraph._wording import counted, printable
from heapgraph.render.text.lines import Line, Text, advice, aside, heading


def command(*arguments: object) -> str:
    """Format a `heapgraph` command line, quoted for a shell."""
    return f"heapgraph {printable(shlex.join(map(str, arguments)), 2000)}"


def next_step(*arguments: object) -> Line:
    """Return the line that suggests the `heapgraph` command to run next."""
    return aside(f"Next: {command(*arguments)}")


def and_more(count: int, noun: str = "") -> list[Text]:
    """Return the line "... and 3 more holders" that ends a list, or none if nothing is left out."""
    amount = counted(count, f"more {noun}") if noun else f"{count:,} more"
    return [aside(f"... and {amount}")] if count > 0 else []


def rows_to_show(count: int, limit: int) -> int:
    """Return how many of `count` items to list: `limit`, or one more rather than say "1 more"."""
    return count if count <= limit + 1 else limit


def note_lines(notes: Iterable[str]) -> list[Text]:
    return [advice(f"Note: {note}") for note in notes]


def indented(lines: Iterable[Text], width: int) -> list[Text]:
    return [Line(" " * width, line) if line else line for line in lines]


def numbered(number: int, title: Text, rest: Iterable[Text]) -> list[Text]:
    """Render one item of a numbered list: its title, and the rest indented under it."""
    return [heading(f"{number}. ", title), *indented(rest, 3)]


def padded(cell: Text, width: int, *, right: bool = False) -> Line:
    spaces = " " * (width - len(cell))
    return Line(spaces, cell) if right else Line(cell, spaces)


def columns(
    rows: Sequence[Sequence[Text]], right: Sequence[int] = (), indent: int = 0
) -> list[Text]:
    """Align rows of equal length, leaving out the columns that are empty throughout."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines: list[Text] = []
    for row in rows:
        parts: list[Text] = []
        for at, (cell, width) in enumerate(zip(row, widths, strict=True)):
            if width:
                parts += [padded(cell, width, right=at in right), "  "]
        lines.append(Line(" " * indent, *parts).stripped())
    return lines
