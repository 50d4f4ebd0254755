"""One holder, and a table of them, as text."""

from dataclasses import dataclass

import numpy as np

from heapgraph._wording import PYTHON, counted, printable
from heapgraph.render.phrases import contents_and_sharing, of_role
from heapgraph.render.text.layout import columns, padded, rows_to_show
from heapgraph.render.text.lines import Line, Text, advice, aside, size, sizes
from heapgraph.results.base import details_of
from heapgraph.results.holder import Holder, HolderList, example_node, total_bytes

MIN_GROWTH_SHARE = 0.01  # of the largest row of a diff, for another to be shown with advice
MAX_ROWS = 12
SMALL_BYTES = 1024  # a holder below this, and below a thousandth of the total, gets no row


@dataclass(frozen=True)
class TableOptions:
    with_ids: bool = False  # which the command line takes as targets
    rows: int | None = None  # show this number of holders, however small they are
    has_others: bool = False  # another table is beside this one, so this may be without rows


def holder_lines(holder: Holder) -> list[Text]:
    place = f"{details_of(holder.path).expression()} ({contents_and_sharing(holder)})"
    first = Line(sizes(holder.retained_bytes), f"{of_role(holder)} in {place}")
    remedy = details_of(holder).remedy()
    return [first, Line("  ", advice(remedy))] if remedy else [first]


def _rows_shown(holders: HolderList, options: TableOptions) -> list[int]:
    """Return the positions of the holders that get a row of their own in the table."""
    details, limit = details_of(holders), options.rows or MAX_ROWS
    if options.rows:
        return list(range(rows_to_show(len(holders), limit)))
    if details.is_growth:
        notable = int((details.sizes >= MIN_GROWTH_SHARE * details.sizes.max(initial=0)).sum())
        return list(range(rows_to_show(len(holders), min(limit, notable))))
    is_large = details.sizes >= min(SMALL_BYTES, details.sizes.sum() // 1000)
    if details.is_minor is not None and (options.has_others or not details.is_minor.all()):
        is_large &= ~details.is_minor
    count = rows_to_show(len(holders), limit) if is_large.all() else limit
    return list(np.flatnonzero(is_large)[:count].tolist())


def holder_table(holders: HolderList, options: TableOptions | None = None) -> list[Text]:
    """Render a row for each of the first holders and one for the rest, so that they add up."""
    details, options = details_of(holders), options or TableOptions()
    sign = "+" if details.is_growth else " " if options.rows else ""
    numbers = _rows_shown(holders, options)
    shown = [holders[at] for at in numbers]
    places = [f"{details_of(h.path).expression()}  ({contents_and_sharing(h)})" for h in shown]
    rows: list[tuple[Text, ...]] = []
    for holder, place in zip(shown, places, strict=True):
        devices = ", ".join(holder.retained_bytes) or ("cpu" if holder.storages else PYTHON)
        rows.append((size(total_bytes(holder), sign), printable(devices), holder.role, place))
    if rest := len(holders) - len(shown):
        others = size(int(details.sizes.sum() - details.sizes[numbers].sum()), sign)
        noun = "more holder" if shown else "small holder"
        rows.append((others, "", "", f"in {counted(rest, noun)}"))
    aligned = columns(rows, right=[0], indent=2)

    lines: list[tuple[Text, Text]] = []  # each after its id, if it has one
    advised: set[str | None] = {None}
    for holder, place, line in zip(shown, places, aligned, strict=False):
        lines.append((str(example_node(holder).id), line))
        is_negligible = (
            details.is_growth and total_bytes(holder) < MIN_GROWTH_SHARE * details.sizes[0]
        )
        if not is_negligible and (remedy := details_of(holder).remedy()) not in advised:
            advised.add(remedy)
            lines.append(("", Line(" " * (len(line) - len(place)), advice(f"^ {remedy}"))))
    lines += [("", line) for line in aligned[len(shown) :]]
    if not options.with_ids:
        return [line for _, line in lines]
    lines.insert(0, (aside("id"), ""))
    width = max(len(cell) for cell, _ in lines)
    return [Line("  ", padded(cell, width, right=True), line) for cell, line in lines]
