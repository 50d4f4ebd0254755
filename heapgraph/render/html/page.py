"""The frame of a page: one file, whose policy lets only its own script run and nothing load."""

import base64
import hashlib
import os
from collections.abc import Sequence
from typing import NamedTuple

from heapgraph.render.html.markup import Content, Html, join, tag

TEMPLATES = os.path.join(os.path.dirname(__file__), "templates")
COMMON_ASSETS = ("page.css", "answer.css", "common.js", "address.js", "drawing.js")


def _concatenated_assets(names: Sequence[str], suffix: str) -> Html:
    texts = []
    for name in names:
        if name.endswith(suffix):
            with open(os.path.join(TEMPLATES, name), encoding="utf-8") as stream:
                texts.append(stream.read())
    return Html("\n".join(texts))


class Section(NamedTuple):
    name: str
    title: str
    hint: Content
    content: Content
    finding: str = ""  # in a few words, if the section can open a page


def _section_element(parts: Section, *heading: Content) -> Html:
    """Wrap a section's heading and content. A link to it gives it the focus."""
    header = tag("header", heading)
    return tag("section", header, parts.content, id=parts.name, aria_label=parts.title, tabindex=-1)


def section(parts: Section) -> Html:
    finding = tag("p", tag("b", parts.finding)) if parts.finding else None
    hint = tag("p.hint", parts.hint) if parts.hint else None
    return _section_element(parts, tag("h2", parts.title), finding, hint)


def opening_section(parts: Section, aside: Content) -> Html:
    """Render a page's first section, whose finding is the page's heading."""
    return _section_element(parts, tag("h1", parts.finding), tag("p.hint", parts.hint), aside)


def frame(body: Content, links: Sequence[tuple[str, str]] = (), tools: Content = None) -> Html:
    """Render the top bar and the body under it. `links` are the ids and titles of sections."""
    bar = tag(
        "nav",
        tag("span.brand", "heapgraph"),
        tools,
        (tag("a", text, href=f"#at={name}") for name, text in links),
        tag("button", "Theme", id="theme", type="button"),
    )
    return join(bar, tag("main", body))


def page(title: str, body: Content, assets: Sequence[str] = ()) -> str:
    """Render a whole HTML document, with its styles and scripts inline."""
    names = [*COMMON_ASSETS, *assets]
    script = _concatenated_assets(names, ".js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title} - heapgraph"),
        tag("link", rel="icon", href="data:,"),
        tag("style", _concatenated_assets(names, ".css")),
    )
    content = tag("body", body, tag("script", script))
    return str.__str__(join(Html("<!doctype html>\n"), tag("html", head, content, lang="en"), "\n"))
