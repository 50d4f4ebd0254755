"""A list of holders beside the full answer for the chosen one."""

from collections.abc import Sequence

from heapgraph.analysis.holders import Holder
from heapgraph.analysis.retainers import retainers
from heapgraph.analysis.text import counted, format_bytes, format_size, printable
from heapgraph.report import answer
from heapgraph.report.markup import Html, join, tag

MOST_HOLDERS = 50
MOST_WITH_CUTS = 20  # each costs a search, and a drawing


def size_of(holder: Holder) -> int:
    return sum(holder.retained_bytes.values())


def _row(holder: Holder, name: str, share: float, sign: str) -> Html:
    verdict = holder.path._heap.verdict(holder.path._root)
    facts = [printable(", ".join(holder.retained_bytes)), holder.role, holder._details()]
    return tag(
        f"button.holder.{verdict}",
        tag("span.size", sign + format_size(size_of(holder))),
        tag("code", holder.path._expression()),
        tag("span.share", tag("span", style=f"width:{share:.1%}")),
        tag(
            "span.hint",
            answer.badge(verdict) if verdict != "reachable" else None,
            " \N{MIDDLE DOT} ".join(filter(None, facts)),
        ),
        type="button",
        role="tab",
        id=f"{name}-tab",
        aria_controls=name,
    )


def _answer(holder: Holder, with_cut: bool) -> Html:
    path, storages = holder.path, holder.storages
    if not with_cut:
        note = f"Cuts are worked out for the first {MOST_WITH_CUTS} holders."
        if storages:
            note += f" For this one, run: heapgraph retainers FILE {storages[0].id}"
        stack = answer.allocation_stack(storages[0]) if storages else None
        return join(
            answer.remedy(holder._remedy), answer.path_table(path), stack, tag("p.left-out", note)
        )
    if storages:
        node, title = storages[0].id, "Its storage"
        if len(storages) > 1:
            title = f"The largest of its {len(storages):,} storages"
    else:
        node = path.references[-1].target.id if path.references else path._root
        title = "One of its objects"
    retention = retainers(path._heap, node)
    advice = dict.fromkeys(
        [holder._remedy, *(p.remedy for p in retention.paths[: answer.MOST_PATHS])]
    )
    return join(map(answer.remedy, advice), tag("h4", title), answer.retention_view(retention))


def _panel(holder: Holder, name: str, with_cut: bool, sign: str) -> Html:
    role = f" of {holder.role}" if holder.role else ""
    summary = f"{sign}{format_bytes(holder.retained_bytes)}{role} ({holder._details()})"
    return tag(
        "div.panel",
        tag("h3", holder.path._expression()),
        tag("p.hint", summary),
        _answer(holder, with_cut),
        id=name,
        role="tabpanel",
        tabindex=0,
        aria_labelledby=f"{name}-tab",
        hidden="",
    )


def holder_list(holders: Sequence[Holder], total: int, prefix: str, sign: str = "") -> Html:
    """`total` is the bytes of all the holders. A panel's id is `prefix` and its position."""
    shown = holders[:MOST_HOLDERS]
    widest = max(map(size_of, shown)) or 1
    rows, panels = [], []
    for at, holder in enumerate(shown):
        rows.append(_row(holder, f"{prefix}-{at}", size_of(holder) / widest, sign))
        panels.append(_panel(holder, f"{prefix}-{at}", at < MOST_WITH_CUTS, sign))
    note = None
    if more := len(holders) - len(shown):
        rest = format_size(total - sum(map(size_of, shown)))
        note = tag("p.left-out", f"Not shown: {sign}{rest} in {counted(more, 'more holder')}.")
    tabs = tag("div", rows, role="tablist", aria_orientation="vertical", aria_label="Holders")
    return tag("div.card.holders", tag("div.list", tabs, note), tag("div.panels", panels))
