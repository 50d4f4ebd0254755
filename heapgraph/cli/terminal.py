"""Output: coloured on a terminal, plain in a pipe. Heap text never passes through markup."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from heapgraph._wording import printable
from heapgraph.render.text.lines import Line, Style, Text, plain

JSON_VERSION = 1
MAX_IN_JSON = 100  # items of a list, unless --count says otherwise
SAVE_TITLE, SET_TITLE, RESTORE_TITLE = "\x1b[22;2t", "\x1b]2;{}\x07", "\x1b[23;2t"
WITHOUT_TITLE = ("", "dumb", "linux")  # values of TERM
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


def _escape_for_stdout(text: str) -> str:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def show(text: str) -> None:
    print(_escape_for_stdout(text), flush=True)


def show_lines(lines: Sequence[Text]) -> None:
    """Print lines, with their styles as colours if the output is a terminal."""
    if not _is_terminal(sys.stdout):
        show(plain(lines))
        return
    import rich.console
    import rich.text

    console = rich.console.Console()
    for line in map(Line, lines):
        coloured = rich.text.Text(_escape_for_stdout(line.text))
        for span in line.spans:  # a character that had to be spelled out moves what follows it
            start, end = (len(_escape_for_stdout(line.text[:at])) for at in (span.start, span.end))
            coloured.stylize(COLOURS[span.style], start, end)
        console.print(coloured, soft_wrap=True)


def show_json(kind: str, content: dict[str, Any]) -> None:
    print(json.dumps({"kind": kind, "version": JSON_VERSION} | content, indent=2), flush=True)


def tell(message: str) -> None:
    """Print one line to stderr, for a message that is not part of the answer."""
    print(f"heapgraph: {printable(message, 2000)}", file=sys.stderr, flush=True)


def tell_terminal(message: str) -> None:
    """Print a message only for a person who is watching."""
    if _is_terminal(sys.stderr):
        tell(message)


@contextmanager
def progress(message: str) -> Iterator[Callable[[str], None]]:
    """Show a spinner on stderr if that is a terminal, and yield a function that sets its text."""
    if not _is_terminal(sys.stderr):
        yield lambda _: None
        return
    import rich.console
    import rich.text

    with rich.console.Console(stderr=True).status(rich.text.Text(printable(message, 70))) as status:
        yield lambda later: status.update(rich.text.Text(printable(later, 70)))


def _write_in_foreground(text: str) -> None:
    """Write to the terminal on stderr, unless this is a background job, which that could stop."""
    with suppress(OSError):  # the terminal has gone, or is not this process's
        if os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp():
            print(text, end="", file=sys.stderr, flush=True)


@contextmanager
def title_progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that shows progress in the terminal's title, if there is one.

    It is for when another program has the screen, where any line of ours could garble its own.
    """
    has_title = _is_terminal(sys.stderr) and os.environ.get("TERM", "") not in WITHOUT_TITLE

    def send(text: str) -> None:
        if has_title:
            _write_in_foreground(text)

    send(SAVE_TITLE)
    try:
        yield lambda text: send(SET_TITLE.format(printable(text, 70)))
    finally:
        send(SET_TITLE.format("") + RESTORE_TITLE)
        if _is_terminal(sys.stderr):  # the program's last line may be unfinished, or be "^C"
            _write_in_foreground("\n")
