"""The report's tables: storages, which its script searches and sorts, and types."""

from collections.abc import Iterable, Sequence

from heapgraph._wording import format_size, printable, shorten
from heapgraph.render.html.answers import left_out
from heapgraph.render.html.markup import Content, Html, data, tag
from heapgraph.render.html.page import Section
from heapgraph.render.phrases import INSTALLED
from heapgraph.results.nodes import Storage
from heapgraph.results.overview import TypeTotal
from heapgraph.results.report import StorageEntry, StorageTable

MOST_TYPES = 12
STORAGE_COLUMNS = ("Size", "Device", "Tensor", "Verdict", "Held by", "Allocated at", "Id")


def table_card(
    headings: Sequence[Content],
    rows: Iterable[Sequence[Content]],
    figures: int,
    note: Content = None,
) -> Html:
    """A table whose first so many columns are figures."""

    def row(cells: Sequence[Content], name: str) -> Html:
        kinds = (name + ".figure" * (at < figures) for at in range(len(cells)))
        return tag("tr", map(tag, kinds, cells))

    table = tag(
        "table", tag("thead", row(headings, "th")), tag("tbody", (row(r, "td") for r in rows))
    )
    return tag("div.card.table", tag("div.scroll", table), note)


def _site(storage: Storage) -> str:
    """The innermost line of the user's own, if there is one."""
    stack = storage.allocation_stack
    lines = [line for line in stack if not INSTALLED.match(line)] or stack
    return shorten(lines[-1], 100) if lines else ""


def _storage_row(entry: StorageEntry) -> list[object]:
    """The columns; then its key, its box, and its other tensors, as the script reads them."""
    storage, others = entry.storage, entry.tensor_count - 1
    return [
        storage.nbytes,
        printable(storage.device),
        "".join(entry.tensor_labels[:1]) + (f" +{others:,}" if others > 0 else ""),
        str(entry.verdict),
        entry.expression,
        _site(storage),
        storage.id,
        entry.key,
        entry.cell,
        " ".join(entry.tensor_labels[1:]),
    ]


def storages_section(table: StorageTable) -> Section:
    hint = "Search by shape, dtype, device, verdict, holder or file"
    headings = (
        tag("th", tag("button", title, type="button"), scope="col") for title in STORAGE_COLUMNS
    )
    card = tag(
        "div.card.table",
        tag(
            "div.tools",
            tag("input", type="search", placeholder=hint, aria_label=hint),
            tag("span.hint", role="status"),
        ),
        tag("div.scroll", tag("table", tag("thead", tag("tr", headings)), tag("tbody"))),
        tag("button.plain.more", "Show more", type="button"),
        left_out(table.other_count, "more storage", f" of {format_size(table.other_bytes)} in all"),
        data("storages", list(map(_storage_row, table.entries))),
    )
    return Section("storages", "Storages", "Each buffer once, however many tensors use it.", card)


def types_section(types: Sequence[TypeTotal], changes: Sequence[tuple[str, str]]) -> Section:
    """`changes` are those in the number of instances, since an earlier snapshot."""

    def card(headings: Sequence[str], rows: Sequence[Sequence[str]], total: int) -> Html:
        cells = [[*row[:-1], tag("code", printable(row[-1]))] for row in rows[:MOST_TYPES]]
        rest = left_out(total - len(cells), "more type")
        return table_card(headings, cells, len(headings) - 1, rest)

    rows = [(format_size(t.nbytes), f"{t.objects:,}", t.name) for t in types[:MOST_TYPES]]
    cards = [card(("Size", "Objects", "Type"), rows, len(types))]
    cards += [card(("Change", "Instances of"), changes, len(changes))] if changes else []
    hint = "The Python objects themselves, without the memory of tensors."
    return Section("types", "Types", hint, tag("div.side-by-side", cards))
