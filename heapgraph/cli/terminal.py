"""Output: coloured on a terminal, plain in a pipe. Heap text never passes through markup."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from heapgraph._wording import printable
from heapgraph.render.text.lines import Line, Style, Text, plain

JSON_VERSION = 1
COLOURS = {
    Style.HEADING: "bold",
    Style.SIZE: "bold cyan",
    Style.VERDICT: "magenta",
    Style.MARK: "bold red",
    Style.OUTCOME: "green",
    Style.ADVICE: "yellow",
    Style.ASIDE: "dim",
}


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def _encodable(text: str) -> str:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def show(text: str) -> None:
    print(_encodable(text), flush=True)


def show_lines(lines: Sequence[Text]) -> None:
    """Print lines, with their styles as colours if the output is a terminal."""
    if not _is_terminal(sys.stdout):
        show(plain(lines))
        return
    import rich.console
    import rich.text

    console = rich.console.Console()
    for line in map(Line, lines):
        coloured = rich.text.Text(_encodable(line.text))
        for span in line.spans:  # a character that had to be spelled out moves what follows it
            start, end = (len(_encodable(line.text[:at])) for at in (span.start, span.end))
            coloured.stylize(COLOURS[span.style], start, end)
        console.print(coloured, soft_wrap=True)


def show_json(kind: str, content: dict[str, Any]) -> None:
    print(json.dumps({"kind": kind, "version": JSON_VERSION} | content, indent=2), flush=True)


def tell(message: str) -> None:
    """One line for the user that is no part of the answer."""
    print(f"heapgraph: {printable(message, 2000)}", file=sys.stderr, flush=True)


@contextmanager
def progress(message: str) -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal's stderr, gone afterwards. Yields a function that rewords it."""
    if not _is_terminal(sys.stderr):
        yield lambda _: None
        return
    import rich.console
    import rich.text

    with rich.console.Console(stderr=True).status(rich.text.Text(printable(message, 70))) as status:
        yield lambda later: status.update(rich.text.Text(printable(later, 70)))
