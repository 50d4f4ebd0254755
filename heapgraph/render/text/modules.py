"""Memory by module, as text."""

from collections import Counter

from heapgraph._wording import counted, format_size, listed, shorten
from heapgraph.render.text.lines import Line, Text, aside, columns, size
from heapgraph.results.base import details_of
from heapgraph.results.modules import OTHER, ModuleList, ModuleMemory, ModuleRow

MOST_ROWS = 16
LEAST_SHARE = 0.01
ROLES = ("parameters", "buffers", "gradients", "optimizer state", "activations", OTHER)
INFERRED = (
    "Activations are inferred from the autograd graph; record_allocations() makes them exact."
)


def module_lines(module: ModuleMemory) -> list[Text]:
    parts = [f"{format_size(nbytes)} of {role}" for role, nbytes in module.bytes_by_role.items()]
    how = " (inferred)" * module.inferred
    return [f"{module.name} ({module.type_name}): {listed(parts) or 'no memory'}{how}"]


def module_kind(row: ModuleRow) -> str:
    return row.type_name + f", {len(row.members):,} times" * (len(row.members) > 1)


def _rows_shown(rows: list[ModuleRow], least: float, most: int) -> list[int]:
    """The largest rows. One whose bytes are all a single child's leaves its place to that."""
    is_repeated = {r.parent for r in rows if r.parent >= 0 and r.nbytes == rows[r.parent].nbytes}
    wanted = [
        at
        for at, row in enumerate(rows)
        if row.nbytes >= least and (row.parent < 0 or at not in is_repeated)
    ]
    return sorted(sorted(wanted, key=lambda at: -rows[at].nbytes)[:most])


def module_table(
    modules: ModuleList, most: int = MOST_ROWS, share: float = LEAST_SHARE
) -> list[Text]:
    """A row has its children's bytes too. The rows of models, and the last, add up to the total.

    Less than this share of the total gets neither a row nor a column.
    """
    details = details_of(modules)
    rows, totals = details.rows(), Counter(details.outside)
    for row in rows:
        totals.update(row.bytes_by_role if row.parent < 0 else {})
    least = max(share * totals.total(), 1)
    shown, roles = _rows_shown(rows, least, most), [r for r in ROLES if totals[r] >= least]

    def cells(sizes: dict[str, int], name: str, kind: str = "") -> tuple[Text, ...]:
        parts = (format_size(sizes[role]) if sizes.get(role) else "" for role in roles)
        return size(sum(sizes.values())), *parts, Line(name, aside(f"  {kind}" * bool(kind)))

    table: list[tuple[Text, ...]] = [(aside("total"), *map(aside, roles), "")]
    depths: list[int] = []  # among the rows that are shown
    is_shown, rest = set(shown), Counter[str]()
    for at, row in enumerate(rows):
        depths.append(0 if row.parent < 0 else depths[row.parent] + (row.parent in is_shown))
        if at in is_shown:
            kind = module_kind(row)
            table.append(cells(row.bytes_by_role, "  " * depths[at] + shorten(row.name, 60), kind))
        elif row.parent < 0:
            rest.update(row.bytes_by_role)
    if left_out := sum(row.parent < 0 and at not in is_shown for at, row in enumerate(rows)):
        table.append(cells(rest, f"in {counted(left_out, 'more model')}"))
    if details.outside:
        table.append(cells(details.outside, "in no module"))
    lines = columns(table, right=range(len(roles) + 1), indent=2)
    return [*lines, aside(f"  {INFERRED}")] if details.is_inferred else lines
