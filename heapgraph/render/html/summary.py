"""What a snapshot is of, and its memory by device and verdict."""

from collections.abc import Mapping
from urllib.parse import urlencode

from heapgraph._devices import PINNED
from heapgraph._wording import PYTHON, counted, format_size, printable
from heapgraph.render.html.markup import Html, join, link, tag
from heapgraph.render.phrases import DOT, allocator_parts, allocator_title, process_title, utc
from heapgraph.results.overview import Origin, Overview

MAX_TIMESTAMP = 2**35  # seconds; a damaged file may have any time
Parts = Mapping[str, tuple[str, int]]  # for each class of colour, a text and its bytes


def origin_text(origin: Origin, *, with_versions: bool = True) -> str:
    """Describe a snapshot's process, time and library versions on one line."""
    parts = [process_title(origin.name, origin.pid, origin.rank)]
    if 0 < origin.created < MAX_TIMESTAMP:
        parts.append(utc(origin.created))
    if with_versions:
        parts += [printable(f"{name} {version}") for name, version in origin.versions.items()]
    return DOT.join(filter(None, [*parts, "keys redacted" if origin.redacted else ""]))


def parts_bar(parts: Parts, answers: Mapping[str, str] | None = None) -> Html:
    """Render a stacked bar and its legend. `answers` maps a part's text to the key it links to."""
    keys = answers or {}
    bar = (tag(f"span.{key}", style=f"flex-grow:{size}") for key, (_, size) in parts.items())
    legend = (
        tag(f"li.{key}", link(keys.get(text, ""), tag("b", format_size(size)), f" {text}"))
        for key, (text, size) in parts.items()
    )
    return join(tag("div.bar", bar), tag("ul.legend", legend))


def _total_card(name: str, nbytes: int, count: str, parts: Parts, goal: str) -> Html:
    """Render a card with a total and a bar of its parts. The total links to `#goal`."""
    total = tag("a", tag("b", format_size(nbytes)), href=f"#{goal}")
    title = tag("h3", tag("code", name), total, tag("span.hint", count))
    return tag("div.card.device", title, parts_bar(parts))


def _icicle_address(device: str) -> str:
    return urlencode({"at": "owners", "device": printable(device), "box": ""})


def device_cards(overview: Overview) -> Html:
    """Render a card of totals for each device, for each allocator, and for the Python objects."""
    cards, mapped = [], [each.device for each in overview.fragmentation]
    for name, total in sorted(overview.devices.items(), key=lambda item: -item[1].nbytes):
        parts = {str(verdict): (str(verdict), size) for verdict, size in total.by_verdict.items()}
        count = f"in {counted(total.storages, 'storage')}"
        cards.append(
            _total_card(printable(name), total.nbytes, count, parts, _icicle_address(name))
        )
    for name, sizes in overview.allocators.items():
        parts = allocator_parts(sizes, overview.workspaces.get(name, 0))
        without_map = "at=resident" if name == PINNED else _icicle_address(name)
        goal, reserved = "at=segments" if name in mapped else without_map, sizes.get("reserved", 0)
        cards.append(_total_card(allocator_title(name), reserved, "reserved", parts, goal))
    largest, others = overview.types[:2], overview.types[2:]
    parts = {f"type-{at}": (printable(t.name, 30), t.nbytes) for at, t in enumerate(largest)}
    parts["type-2"] = "others", sum(total.nbytes for total in others)
    count = f"in {counted(overview.objects, 'object')}"
    cards.append(_total_card(PYTHON, overview.object_bytes, count, parts, _icicle_address(PYTHON)))
    return tag("div.devices", cards)
