"""The HTML report. Its size follows what it shows, not the heap, and it says what it left out."""

from heapgraph.analysis import overview
from heapgraph.analysis.cycles import cycles
from heapgraph.analysis.diff import Diff
from heapgraph.analysis.holders import Places
from heapgraph.analysis.text import PYTHON, format_bytes, format_size, printable
from heapgraph.report import summary, tables
from heapgraph.report.answer import cycle_views
from heapgraph.report.holder_list import MOST_HOLDERS, holder_list, size_of
from heapgraph.report.icicle import icicles
from heapgraph.report.markup import Content, data, tag
from heapgraph.report.page import page, section

ASSETS = ("report.css", "icicle.css", "holders.js", "icicle.js", "storages.js")
MOST_CYCLE_SHAPES = 10
MOST_CYCLES_EXAMINED = 100
CELL_KINDS = {
    "object": "object",
    "model": "model or optimizer",
    "tensor": "tensor or storage",
    "autograd": "autograd graph",
    "cycle": "held only by a cycle",
}

Section = tuple[str, str, str, Content]  # an id, a title, a hint, and what it shows


def _growth(places: Places, earlier: Places) -> Section:
    diff = Diff(places, earlier)
    grown: Content = tag("p.card.empty", "No holder grew.")
    if diff.grown:
        grown = holder_list(diff.grown, sum(map(size_of, diff.grown)), "grown", "+")
    changes = sorted(diff.counts_by_type.items(), key=lambda item: -abs(item[1]))
    rows = [(f"{change:+,}", name) for name, change in changes[: tables.MOST_TYPES]]
    types = tables.type_table(("Change", "Instances of"), rows, len(changes)) if rows else None
    hint = f"{diff._headline()} since the earlier snapshot ({summary.origin(earlier.heap)})."
    return "growth", "Growth", hint, [grown, types]


def _dominators(places: Places) -> Section:
    trees = icicles(places)
    buttons = (
        tag(
            "button.plain",
            "Python objects" if tree["name"] == PYTHON else tree["name"],
            type="button",
        )
        for tree in trees
    )
    legend = (tag(f"li.is-{kind}", text) for kind, text in CELL_KINDS.items())
    card = tag(
        "div.card.icicle",
        tag("div.tools", tag("div.measures", buttons), tag("ul.legend", legend)),
        tag("div.cells", role="group", aria_label="The dominator tree. The arrow keys move."),
        tag("p.chosen", role="status"),
        data("icicle-data", trees),
    )
    hint = "Each box alone keeps what is under it; what several share stands beside them."
    return "dominators", "Dominators", f"{hint} Click to zoom.", card


def _memory(places: Places, total: int) -> list[Section]:
    """The sections on storages: one for above the icicle, and one for the end."""
    holders = places.holders()
    return [
        (
            "holders",
            "Holders",
            "Each storage counts once. Choose a holder to see what to drop.",
            holder_list(holders, total, "holder"),
        ),
        (
            "storages",
            "Storages",
            "Each buffer once, however many tensors use it.",
            tables.storage_table(places, holders[:MOST_HOLDERS]),
        ),
    ]


def report(places: Places, earlier: Places | None = None) -> str:
    heap = places.heap
    memory, types = heap.bytes_of(places.storages), overview.types(heap)
    on_storages = _memory(places, sum(memory.values())) if len(places.storages) else []

    sections = [] if earlier is None else [_growth(places, earlier)]
    sections += [*on_storages[:1], _dominators(places)]
    if found := cycles(heap):
        views = cycle_views(found, MOST_CYCLE_SHAPES, MOST_CYCLES_EXAMINED)
        sections.append(("cycles", "Cycles", "They hold tensors, and no root holds them.", views))
    rows = [(format_size(size), f"{n:,}", name) for name, n, size in types[: tables.MOST_TYPES]]
    table = tables.type_table(("Size", "Objects", "Type"), rows, len(types))
    hint = "The Python objects themselves, without the memory of tensors."
    sections += [*on_storages[1:], ("types", "Types", hint, table)]

    title = "No tensor or array holds memory"
    if len(memory) > 3:
        title = f"{format_size(sum(memory.values()))} on {len(memory)} devices"
    elif memory:
        title = printable(format_bytes(dict(sorted(memory.items(), key=lambda item: -item[1]))))
    body = [
        tag("header.top", tag("h1", title), tag("p.hint", summary.origin(heap))),
        tag("noscript", tag("p.note", "Most of this report needs JavaScript.")),
        [tag("p.note", note) for note in overview.notes(heap)],
        summary.device_cards(heap, types),
        [section(*parts) for parts in sections],
    ]
    return page(title, body, links=[parts[:2] for parts in sections], assets=ASSETS)
