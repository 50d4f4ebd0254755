"""The tree of modules, as a table whose rows fold."""

from collections.abc import Mapping

from heapgraph._wording import format_size
from heapgraph.render.html.answers import left_out
from heapgraph.render.html.colours import colour_of
from heapgraph.render.html.markup import Content, Html, link, tag
from heapgraph.render.html.page import Section
from heapgraph.render.text.modules import ROLES, inference_note, type_and_count
from heapgraph.results.base import details_of
from heapgraph.results.report import ModuleTable

FIRST_ROWS = 10  # this many of the largest rows start out visible


def modules_section(table: ModuleTable, command: str) -> Section:
    details, rows = details_of(table.modules), [row for row, _ in table.rows]
    totals = details.total_by_role(details.rows())
    roles = [role for role in ROLES if totals[role]]
    widest = max(sum(details.outside.values()), *(row.nbytes / len(row.members) for row in rows))
    has_merged = any(len(row.members) > 1 for row in rows)

    def row_cells(
        name: Content, sizes: Mapping[str, int], keys: dict[str, str], count: int = 1
    ) -> list[Html]:
        """Render the cells of a row for `count` like layers. Its bar is that of one of them.

        A row without `keys` is the sum of all, and has no bar.
        """
        bar = (
            tag(f"span.{colour_of(role)}", style=f"width:{sizes[role] / count / widest:.2%}")
            for role in roles
            if role in sizes and keys
        )
        parts = (
            link(keys.get(role, ""), format_size(sizes[role])) if role in sizes else ""
            for role in roles
        )
        total = sum(sizes.values())
        each = [format_size(total // count) if count > 1 else ""] if has_merged else []
        figures = [*each, tag("b", format_size(total)), *parts]
        return [tag("td", name), tag("td", tag("div.bar", bar)), *(tag("td", f) for f in figures)]

    largest = sorted(rows, key=lambda row: -row.nbytes)[:FIRST_ROWS]
    opened, parents = {row.parent for row in largest}, {row.parent for row in rows}
    depths, body = list[int](), []
    for at, (row, keys) in enumerate(table.rows):
        depths.append(0 if row.parent < 0 else depths[row.parent] + 1)
        title = tag("code", row.own_name, title=row.name), tag("span.hint", type_and_count(row))
        state = {"type": "button", "aria_expanded": str(at in opened).lower()}
        name = tag("button.fold", *title, **state) if at in parents else tag("span.fold", *title)
        content = row_cells(name, row.bytes_by_role, keys, len(row.members))
        body.append(tag("tr", content, data_parent=row.parent, style=f"--depth:{depths[at]}"))
    if details.outside:
        name = tag("span.fold", "In no module")
        body.append(tag("tr", row_cells(name, details.outside, table.outside), data_parent=-1))
    footer = None
    if details.outside or depths.count(0) > 1:
        footer = tag("tfoot", tag("tr", row_cells(tag("span.fold", "All"), +totals, {})))

    titles = ["Module", "", *(["Each"] if has_merged else []), "Total"]
    headings = [tag("th", text, scope="col") for text in titles]
    headings += [tag(f"th.key.{colour_of(role)}", role, scope="col") for role in roles]
    rest = sum(1 for row in details.rows() if row.nbytes) - len(rows)
    grid = tag("table", tag("thead", tag("tr", headings)), tag("tbody", body), footer)
    card = tag(
        "div.card.table.modules",
        tag("div.scroll", grid),
        left_out(rest, "smaller module", command=command),
        tag("p.left-out", note) if (note := inference_note(table.modules)) else None,
    )
    hint = "A row includes its children. Like layers share a row, whose bar is for their average."
    return Section("modules", "Modules", hint, card)
