"""The report's tables: storages, which its script searches and sorts, and types."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from heapgraph.analysis.heap import Verdict
from heapgraph.analysis.holders import Holder, Places
from heapgraph.analysis.nodes import Storage
from heapgraph.analysis.text import format_size, printable, shorten
from heapgraph.report.answer import INSTALLED, left_out
from heapgraph.report.markup import Html, data, tag

MOST_STORAGES = 2000
MOST_TENSORS_EXAMINED = 8
LONGEST_PATH = 2000
MOST_TYPES = 15
STORAGE_COLUMNS = ("Size", "Device", "Tensor", "Verdict", "Held by", "Allocated at", "Id")


def _site(storage: Storage) -> str:
    """The innermost line of the user's own, if there is one."""
    stack = storage.allocation_stack
    lines = [line for line in stack if not INSTALLED.match(line)] or stack
    return shorten(lines[-1], 100) if lines else ""


def _tensors(storage: Storage) -> str:
    """One that is not a view, if it is among the first, and the number of others."""
    tensors = storage.tensors
    if not tensors:
        return ""
    rows = ((t, storage._heap.tensor_row(t.id)) for t in tensors[:MOST_TENSORS_EXAMINED])
    whole = next((t for t, row in rows if row is not None and not row[3]), tensors[0])
    return whole.label + (f" +{len(tensors) - 1:,}" if len(tensors) > 1 else "")


def _expressions(places: Places) -> list[str]:
    """Each storage's own path. Those far down a chain, each a long walk, have their holder's."""
    chains: dict[int, str] = {}
    expressions = []
    for at, key in enumerate(places.fingerprints[:MOST_STORAGES].tolist()):
        if key in chains:
            expressions.append(chains[key])
            continue
        path = places.path(places.storages[at : at + 1])
        expressions.append(path._expression())
        if len(path._edges) > LONGEST_PATH:
            chains[key] = places.path(places.heads[places.fingerprints == key])._expression()
    return expressions


def _storage_rows(places: Places, holders: Sequence[Holder]) -> list[list[Any]]:
    """The columns, then the position of the storage's holder among `holders`, or -1."""
    heap, nodes = places.heap, places.storages[:MOST_STORAGES]
    listed = {int(holder.fingerprint, 16): at for at, holder in enumerate(holders)}
    verdicts = np.array(list(Verdict))[heap.verdicts(nodes)]
    expressions, rows = _expressions(places), []
    for at, node in enumerate(nodes.tolist()):
        storage = Storage(heap, node)
        rows.append(
            [
                storage.nbytes,
                printable(storage.device),
                _tensors(storage),
                str(verdicts[at]),
                expressions[at],
                _site(storage),
                node,
                listed.get(int(places.fingerprints[at]), -1),
            ]
        )
    return rows


def storage_table(places: Places, holders: Sequence[Holder]) -> Html:
    rest = places.heap.storage_rows(places.storages[MOST_STORAGES:])[:, 2]
    hint = "Search by device, dtype, shape, verdict, holder or file"
    headings = (
        tag("th", tag("button", title, type="button"), scope="col") for title in STORAGE_COLUMNS
    )
    return tag(
        "div.card.table",
        tag(
            "div.tools",
            tag("input", type="search", placeholder=hint, aria_label=hint),
            tag("span.hint", role="status"),
        ),
        tag("div.scroll", tag("table", tag("thead", tag("tr", headings)), tag("tbody"))),
        tag("button.plain.more", "Show more", type="button"),
        left_out(len(rest), "more storage", f" of {format_size(int(rest.sum()))} in all"),
        data("storage-data", _storage_rows(places, holders)),
    )


def type_table(headings: Sequence[str], rows: Sequence[Sequence[str]], total: int) -> Html:
    """Rows of numbers that end in a type's name: the first of `total`."""
    head = tag("tr", (tag("th", title, scope="col") for title in headings))
    body = (
        tag(
            "tr", (tag("td", cell) for cell in row[:-1]), tag("td", tag("code", printable(row[-1])))
        )
        for row in rows
    )
    table = tag("table", tag("thead", head), tag("tbody", body))
    return tag("div.card.table.types", table, left_out(total - len(rows), "more type"))
