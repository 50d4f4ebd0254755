"""Memory by module, as text."""

from collections import Counter

from heapgraph._wording import counted, format_size, listed, shorten
from heapgraph.render.text.layout import columns
from heapgraph.render.text.lines import Line, Text, aside, size
from heapgraph.results.base import details_of
from heapgraph.results.modules import OTHER, ModuleList, ModuleMemory, ModuleRow

MAX_ROWS = 16
MIN_SHARE = 0.01
ROLES = ("parameters", "buffers", "gradients", "optimizer state", "activations", OTHER)
INFERRED = (
    "Activations are inferred from the autograd graph; record_allocations() makes them exact."
)
PARTLY_INFERRED = "Activations that were not recorded are inferred from the autograd graph."


def module_lines(module: ModuleMemory) -> list[Text]:
    parts = [f"{format_size(nbytes)} of {role}" for role, nbytes in module.bytes_by_role.items()]
    how = " (inferred)" if module.inferred else ""
    return [f"{module.name} ({module.type_name}): {listed(parts) or 'no memory'}{how}"]


def type_and_count(row: ModuleRow) -> str:
    return f"{row.type_name}, {len(row.members):,} times" if len(row.members) > 1 else row.type_name


def inference_note(modules: ModuleList) -> str:
    """Say that some activations' modules are inferred; return "" if none are."""
    details = details_of(modules)
    if not details.is_inferred:
        return ""
    return PARTLY_INFERRED if details.has_recording else INFERRED


def _rows_shown(rows: list[ModuleRow], min_bytes: float, limit: int) -> list[int]:
    """Pick the largest rows, skipping a submodule whose bytes all belong to one of its children."""
    is_repeated = {r.parent for r in rows if r.parent >= 0 and r.nbytes == rows[r.parent].nbytes}
    large = (at for at, row in enumerate(rows) if row.nbytes >= min_bytes)
    wanted = [at for at in large if rows[at].parent < 0 or at not in is_repeated]
    return sorted(sorted(wanted, key=lambda at: -rows[at].nbytes)[:limit])


def module_table(
    modules: ModuleList, limit: int = MAX_ROWS, min_share: float = MIN_SHARE
) -> list[Text]:
    """Render memory by module and role. A row includes its children's bytes.

    The rows of models, and the last, add up to the total. Less than `min_share` of that gets
    neither a row nor a column.
    """
    details = details_of(modules)
    rows = details.rows()
    totals = details.total_by_role(rows)
    min_bytes = max(min_share * totals.total(), 1)
    shown, roles = _rows_shown(rows, min_bytes, limit), [r for r in ROLES if totals[r] >= min_bytes]

    def row_cells(sizes: dict[str, int], name: str, kind: str = "") -> tuple[Text, ...]:
        parts = (format_size(sizes[role]) if sizes.get(role) else "" for role in roles)
        return size(sum(sizes.values())), *parts, Line(name, aside(f"  {kind}" if kind else ""))

    table: list[tuple[Text, ...]] = [(aside("total"), *map(aside, roles), "")]
    child_depths: list[int] = []  # of each row's children, counting only the rows that are shown
    is_shown, rest = set(shown), Counter[str]()
    for at, row in enumerate(rows):
        depth = 0 if row.parent < 0 else child_depths[row.parent]
        child_depths.append(depth + 1 if at in is_shown else depth)
        if at in is_shown:
            # The numbers of merged layers say which they are, so none is left out.
            name = "  " * depth + (row.name if len(row.members) > 1 else shorten(row.name, 60))
            table.append(row_cells(row.bytes_by_role, name, type_and_count(row)))
        elif row.parent < 0:
            rest.update(row.bytes_by_role)
    if left_out := sum(row.parent < 0 and at not in is_shown for at, row in enumerate(rows)):
        table.append(row_cells(rest, f"in {counted(left_out, 'more model')}"))
    if details.outside:
        table.append(row_cells(details.outside, "in no module"))
    lines = columns(table, right=range(len(roles) + 1), indent=2)
    return [*lines, aside(f"  {note}")] if (note := inference_note(modules)) else lines
