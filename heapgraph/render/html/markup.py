"""HTML in which every string is text unless it was built here."""

import json
import re
from collections.abc import Iterable
from html import escape
from itertools import groupby
from typing import TypeAlias

from heapgraph.render.text.lines import Line, Style, Text


class Html(str):
    """Markup that needs no escaping."""

    __slots__ = ()


Content: TypeAlias = "str | Iterable[Content] | None"


def join(*parts: Content) -> Html:
    """Concatenate nested pieces into markup, escaping each string that is not already `Html`."""
    pieces = []
    waiting = list(reversed(parts))
    while waiting:
        part = waiting.pop()
        if isinstance(part, str):
            pieces.append(part if isinstance(part, Html) else escape(part, quote=False))
        elif part is not None:
            waiting += reversed(list(part))
    return Html("".join(pieces))


def tag(selector: str, /, *children: Content, **attributes: str | int | None) -> Html:
    """Build an element, as in `tag("td.size", text, data_id=3)`. None attributes are left out."""
    name, *classes = selector.split(".")
    attributes = {"class": " ".join(filter(None, classes)) or None} | attributes
    spelled = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    end = "" if name in ("meta", "input", "link") else f"</{name}>"
    return Html(f"<{name}{spelled}>{join(*children)}{end}")


def link(key: str, *children: Content, **attributes: str | int | None) -> Html:
    """Render a link to the answer with this key; if the key is empty, only the link's text."""
    return tag("a", *children, href=f"#answer={key}", **attributes) if key else join(*children)


def styled(text: Text) -> Html:
    """Convert a line of a printed result to HTML, with its sizes and conclusions in bold."""
    if not isinstance(text, Line):
        return join(text)
    is_bold = [False] * len(text)
    for start, end, style in text.spans:
        if style in (Style.SIZE, Style.OUTCOME):
            is_bold[start:end] = [True] * (end - start)
    runs = groupby(zip(text.text, is_bold, strict=True), key=lambda pair: pair[1])
    pieces = [("".join(letter for letter, _ in run), bold) for bold, run in runs]
    return join(tag("b", piece) if bold else piece for piece, bold in pieces)


def prose(text: str) -> Html:
    """Convert advice to HTML, with each `command` between backquotes as code."""
    pieces = re.split(r"(?<!\S)`([^`]+)`", text)
    return join(tag("code", piece) if at % 2 else piece for at, piece in enumerate(pieces))


def embed(name: str, value: object) -> Html:
    """Embed a value as JSON for the page's script. "<" is escaped, so nothing ends the element."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
    return tag("script", Html(text), type="application/json", data_name=name)


def utf8_size(text: str) -> int:
    return len(text.encode())
