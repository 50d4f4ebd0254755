"""The tree of modules, as a table whose rows fold."""

from heapgraph._wording import format_size
from heapgraph.render.html.answers import left_out
from heapgraph.render.html.markup import Content, Html, link, tag
from heapgraph.render.html.page import Section
from heapgraph.render.text.modules import INFERRED, ROLES, type_and_count
from heapgraph.results.base import details_of
from heapgraph.results.report import ModuleTable

FIRST_ROWS = 10  # this many of the largest rows start out visible


def modules_section(table: ModuleTable, command: str) -> Section:
    details, rows = details_of(table.modules), [row for row, _ in table.rows]
    totals = details.total_by_role(rows)
    roles = [role for role in ROLES if totals[role]]
    widest = max(sum(details.outside.values()), *(row.nbytes for row in rows))

    def row_cells(name: Content, sizes: dict[str, int], keys: dict[str, str]) -> list[Html]:
        bar = (
            tag(f"span.tone-{ROLES.index(role)}", style=f"width:{sizes[role] / widest:.2%}")
            for role in roles
            if role in sizes
        )
        parts = (
            link(keys[role], format_size(sizes[role])) if role in sizes else "" for role in roles
        )
        figures = [tag("b", format_size(sum(sizes.values()))), *parts]
        return [tag("td", name), tag("td", tag("div.bar", bar)), *(tag("td", f) for f in figures)]

    largest = sorted(rows, key=lambda row: -row.nbytes)[:FIRST_ROWS]
    opened, parents = {row.parent for row in largest}, {row.parent for row in rows}
    depths, body = list[int](), []
    for at, (row, keys) in enumerate(table.rows):
        depths.append(0 if row.parent < 0 else depths[row.parent] + 1)
        title = tag("code", row.own_name, title=row.name), tag("span.hint", type_and_count(row))
        state = {"type": "button", "aria_expanded": str(at in opened).lower()}
        name = tag("button.fold", *title, **state) if at in parents else tag("span.fold", *title)
        content = row_cells(name, row.bytes_by_role, keys)
        body.append(tag("tr", content, data_parent=row.parent, style=f"--depth:{depths[at]}"))
    if details.outside:
        name = tag("span.fold", "In no module")
        body.append(tag("tr", row_cells(name, details.outside, table.outside), data_parent=-1))

    headings = [tag("th", text, scope="col") for text in ("Module", "", "Total")]
    headings += [tag(f"th.key.tone-{ROLES.index(role)}", role, scope="col") for role in roles]
    rest = sum(1 for row in details.rows() if row.nbytes) - len(rows)
    card = tag(
        "div.card.table.modules",
        tag("div.scroll", tag("table", tag("thead", tag("tr", headings)), tag("tbody", body))),
        left_out(rest, "smaller module", command=command),
        tag("p.left-out", INFERRED) if details.is_inferred else None,
    )
    hint = "A row includes its children. Like layers share one."
    return Section("modules", "Modules", hint, card)
