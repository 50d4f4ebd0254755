"""Output: coloured on a terminal, plain in a pipe. Heap text never passes through markup."""

import json
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from heapgraph.analysis.text import printable

JSON_VERSION = 1
STYLES = {
    r"(?<![\w.])[+-]?\d+(\.\d)? (B|KiB|MiB|GiB|TiB)\b": "bold cyan",
    r"(?m)^(Holders.*|Grown|Instances|Outliers|Others like it|\d+\. .*)$": "bold",
    r"(?m)^ *\.\.\. .*$|^ +id$|^Next: .*$": "dim",
    r"(?m)^ *\^ .*$|^Note: .*$": "yellow",
    r"(?m)<- drop .*$|\bfailed: .*$": "bold red",
    r"\b(garbage|uncollectable|native)\b": "magenta",
    r"(?m)^Dropping .* frees\b|^The next gc\.collect\(\) frees\b": "green",
}


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def show(text: str) -> None:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    text = text.encode(encoding, "backslashreplace").decode(encoding)
    if not _is_terminal(sys.stdout):
        print(text, flush=True)
        return
    from rich.console import Console
    from rich.highlighter import Highlighter
    from rich.text import Text

    class Answers(Highlighter):
        def highlight(self, text: Text) -> None:
            for pattern, style in STYLES.items():
                text.highlight_regex(pattern, style)

    Console().print(Answers()(Text(text)), soft_wrap=True)


def show_json(kind: str, content: dict[str, Any]) -> None:
    print(json.dumps({"kind": kind, "version": JSON_VERSION} | content, indent=2), flush=True)


def tell(message: str) -> None:
    """One line for the user that is no part of the answer."""
    print(f"heapgraph: {printable(message, 2000)}", file=sys.stderr, flush=True)


def next_step(*arguments: object) -> str:
    return f"Next: heapgraph {printable(shlex.join(map(str, arguments)), 2000)}"


@contextmanager
def progress(message: str) -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal's stderr, gone afterwards. Yields a function that rewords it."""
    if not _is_terminal(sys.stderr):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(printable(message, 70))) as status:
        yield lambda later: status.update(Text(printable(later, 70)))
