"""Lines of text with styled spans."""

from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from heapgraph._wording import format_bytes, format_size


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
    """One line, made of strings and other lines. An inner style overrides an outer one."""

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
        """Return the line without its trailing spaces."""
        line = Line(self.text.rstrip())
        line.spans = [
            s._replace(end=min(s.end, len(line))) for s in self.spans if s.start < len(line)
        ]
        return line


Text = str | Line


def plain(lines: Iterable[Text]) -> str:
    """Join lines into one string, without their styles."""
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
