"""What a snapshot is of, and its memory by device and verdict."""

from collections.abc import Mapping
from urllib.parse import urlencode

from heapgraph._devices import PINNED
from heapgraph._wording import PYTHON, counted, format_size, printable
from heapgraph.render.html.markup import Html, join, link, tag
from heapgraph.render.phrases import DOT, allocator_parts, allocator_title, process_title, utc
from heapgraph.results.overview import Origin, Overview

LAST_DATE = 2**35


def origin_text(origin: Origin, *, with_versions: bool = True) -> str:
    parts = [process_title(origin.name, origin.pid, origin.rank)]
    if 0 < origin.created < LAST_DATE:
        parts.append(utc(origin.created))
    if with_versions:
        parts += [printable(f"{name} {version}") for name, version in origin.versions.items()]
    return DOT.join(filter(None, [*parts, "keys redacted" * origin.redacted]))


def parts_bar(
    parts: Mapping[str, tuple[str, int]], answers: Mapping[str, str] | None = None
) -> Html:
    """A bar and its legend, given the text and the bytes for each class of colour.

    `answers` has the key that a text leads to.
    """
    keys = answers or {}
    bar = (tag(f"span.{key}", style=f"flex-grow:{size}") for key, (_, size) in parts.items())
    legend = (
        tag(f"li.{key}", link(keys.get(text, ""), tag("b", format_size(size)), f" {text}"))
        for key, (text, size) in parts.items()
    )
    return join(tag("div.bar", bar), tag("ul.legend", legend))


def _card(
    name: str, nbytes: int, count: str, parts: Mapping[str, tuple[str, int]], goal: str
) -> Html:
    """`goal` is the address of what explains the total."""
    total = tag("a", tag("b", format_size(nbytes)), href=f"#{goal}")
    title = tag("h3", tag("code", name), total, tag("span.hint", count))
    return tag("div.card.device", title, parts_bar(parts))


def _icicle(device: str) -> str:
    return urlencode({"at": "owners", "device": printable(device), "box": ""})


def device_cards(overview: Overview) -> Html:
    """A card for each device, for each allocator, and for the Python objects."""
    cards, mapped = [], [each.device for each in overview.fragmentation]
    for name, total in sorted(overview.devices.items(), key=lambda item: -item[1].nbytes):
        parts = {str(verdict): (str(verdict), size) for verdict, size in total.by_verdict.items()}
        count = f"in {counted(total.storages, 'storage')}"
        cards.append(_card(printable(name), total.nbytes, count, parts, _icicle(name)))
    for name, sizes in overview.allocators.items():
        parts = allocator_parts(sizes, overview.workspaces.get(name, 0))
        goal = (
            "at=segments" if name in mapped else "at=resident" if name == PINNED else _icicle(name)
        )
        cards.append(
            _card(allocator_title(name), sizes.get("reserved", 0), "reserved", parts, goal)
        )
    largest, others = overview.types[:2], overview.types[2:]
    parts = {f"type-{at}": (printable(t.name, 30), t.nbytes) for at, t in enumerate(largest)}
    parts["type-2"] = "others", sum(total.nbytes for total in others)
    count = f"in {counted(overview.objects, 'object')}"
    cards.append(_card(PYTHON, overview.object_bytes, count, parts, _icicle(PYTHON)))
    return tag("div.devices", cards)
