"""Lines with styled spans, and the ways to lay them out."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from heapgraph._wording import counted, format_bytes, format_size, printable


class Style(Enum):
    """What a span of text is. How each looks is the terminal's business."""

    HEADING = auto()
    SIZE = auto()
    VERDICT = auto()
    MARK = auto()  # what to drop, or what failed
    OUTCOME = auto()
    ADVICE = auto()
    ASIDE = auto()


class Span(NamedTuple):
    start: int
    end: int
    style: Style


class Line:
    """One line, made of strings and other lines. An inner style counts over an outer one."""

    __slots__ = ("spans", "text")

    def __init__(self, *parts: "Text", style: Style | None = None) -> None:
        self.text = ""
        self.spans: list[Span] = []
        for part in parts:
            if isinstance(part, Line):
                shift = len(self.text)
                self.spans += [Span(s.start + shift, s.end + shift, s.style) for s in part.spans]
            self.text += str(part)
        if style is not None and self.text:
            self.spans.insert(0, Span(0, len(self.text), style))

    def __str__(self) -> str:
        return self.text

    def __len__(self) -> int:
        return len(self.text)

    def stripped(self) -> "Line":
        """The line without the spaces at its end."""
        line = Line(self.text.rstrip())
        line.spans = [
            s._replace(end=min(s.end, len(line))) for s in self.spans if s.start < len(line)
        ]
        return line


Text = str | Line


def plain(lines: Iterable[Text]) -> str:
    return "\n".join(map(str, lines))


def heading(*parts: Text) -> Line:
    return Line(*parts, style=Style.HEADING)


def aside(text: str) -> Line:
    return Line(text, style=Style.ASIDE)


def advice(text: str) -> Line:
    return Line(text, style=Style.ADVICE)


def size(nbytes: int, sign: str = "") -> Line:
    return Line(sign + format_size(nbytes), style=Style.SIZE)


def sizes(by_device: Mapping[str, int]) -> Line:
    return Line(format_bytes(by_device), style=Style.SIZE if by_device else None)


def command(*arguments: object) -> str:
    return f"heapgraph {printable(shlex.join(map(str, arguments)), 2000)}"


def next_step(*arguments: object) -> Line:
    """The command to try next."""
    return aside(f"Next: {command(*arguments)}")


def and_more(count: int, noun: str) -> Line:
    """The line that ends a list which was cut short."""
    return aside(f"... and {counted(count, f'more {noun}')}")


def note_lines(notes: Iterable[str]) -> list[Text]:
    return [advice(f"Note: {note}") for note in notes]


def indented(lines: Iterable[Text], width: int) -> list[Text]:
    return [Line(" " * width, line) for line in lines]


def numbered(number: int, title: Text, rest: Iterable[Text]) -> list[Text]:
    """An item of a numbered list."""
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
