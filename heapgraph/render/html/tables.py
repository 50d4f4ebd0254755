"""The report's tables: storages, which its script searches and sorts, and types."""

from collections.abc import Iterable, Sequence

from heapgraph._wording import format_size, printable, shorten
from heapgraph.render.html.answers import left_out
from heapgraph.render.html.markup import Content, Html, embed, tag
from heapgraph.render.html.page import Section
from heapgraph.render.phrases import INSTALLED
from heapgraph.results.nodes import Storage
from heapgraph.results.overview import TypeTotal
from heapgraph.results.report import StorageEntry, StorageTable

MAX_TYPES = 12
STORAGE_COLUMNS = ("Size", "Device", "Tensor", "Verdict", "Held by", "Allocated at", "Id")


def table_card(
    headings: Sequence[Content],
    rows: Iterable[Sequence[Content]],
    figures: int,
    note: Content = None,
) -> Html:
    """Render a table in a card. The first `figures` columns are aligned as numbers."""

    def row(cells: Sequence[Content], name: str) -> Html:
        kinds = (f"{name}.figure" if at < figures else name for at in range(len(cells)))
        return tag("tr", map(tag, kinds, cells))

    body = tag("tbody", (row(each, "td") for each in rows))
    table = tag("table", tag("thead", row(headings, "th")), body)
    return tag("div.card.table", tag("div.scroll", table), note)


def _allocation_site(storage: Storage) -> str:
    """Return the innermost line of a storage's allocation stack, preferring the user's own code."""
    stack = storage.allocation_stack
    lines = [line for line in stack if not INSTALLED.match(line)] or stack
    return shorten(lines[-1], 100) if lines else ""


def _storage_row(entry: StorageEntry) -> list[object]:
    """Return a storage's row for the script: the columns, then its key, box and other tensors."""
    storage, others = entry.storage, entry.tensor_count - 1
    return [
        storage.nbytes,
        printable(storage.device),
        "".join(entry.tensor_labels[:1]) + (f" +{others:,}" if others > 0 else ""),
        str(entry.verdict),
        entry.expression,
        _allocation_site(storage),
        storage.id,
        entry.key,
        entry.cell,
        entry.tensor_labels[1:],
    ]


def storages_section(table: StorageTable) -> Section:
    hint = "Search by shape, dtype, device, verdict, holder or file"
    headings = (
        tag("th", tag("button", title, type="button"), scope="col") for title in STORAGE_COLUMNS
    )
    search = tag("input", type="search", placeholder=hint, aria_label=hint)
    card = tag(
        "div.card.table",
        tag("div.tools", search, tag("span.hint", role="status")),
        tag("div.scroll", tag("table", tag("thead", tag("tr", headings)), tag("tbody"))),
        tag("button.plain.more", "Show more", type="button"),
        left_out(table.other_count, "more storage", f" of {format_size(table.other_bytes)} in all"),
        embed("storages", list(map(_storage_row, table.entries))),
    )
    return Section("storages", "Storages", "Each buffer once, however many tensors use it.", card)


def types_section(types: Sequence[TypeTotal], changes: Sequence[tuple[str, str]]) -> Section:
    """Render the largest Python types, and any `changes` in their numbers of instances."""

    def card(headings: Sequence[str], rows: Sequence[Sequence[str]], total: int) -> Html:
        cells = [[*row[:-1], tag("code", printable(row[-1]))] for row in rows[:MAX_TYPES]]
        rest = left_out(total - len(cells), "more type")
        return table_card(headings, cells, len(headings) - 1, rest)

    rows = [(format_size(t.nbytes), f"{t.objects:,}", t.name) for t in types[:MAX_TYPES]]
    cards = [card(("Size", "Objects", "Type"), rows, len(types))]
    cards += [card(("Change", "Instances of"), changes, len(changes))] if changes else []
    hint = "The Python objects themselves, without the memory of tensors."
    return Section("types", "Types", hint, tag("div.side-by-side", cards))
