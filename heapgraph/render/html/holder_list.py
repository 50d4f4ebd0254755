"""A list of holders beside the answer for the chosen one."""

from collections.abc import Sequence
from typing import NamedTuple

from heapgraph._wording import format_size, printable
from heapgraph.render.html import answers
from heapgraph.render.html.colours import colour_of
from heapgraph.render.html.markup import Content, Html, tag
from heapgraph.render.phrases import DOT, contents_and_sharing
from heapgraph.results.base import details_of
from heapgraph.results.holder import Holder, total_bytes
from heapgraph.results.report import HolderEntry, HolderTable, Judgement
from heapgraph.results.verdict import Verdict


class HolderTab(NamedTuple):
    key: str
    amount: str
    name: str
    nbytes: int  # for its bar
    hint: Content
    tone: str  # a class of colour
    is_blamed: bool  # for a problem


def role_text(holder: Holder, judgement: Judgement) -> str:
    """Name a holder's role. At a peak that has more in this role, say that it is a part of that."""
    whole = format_size(nbytes := judgement.peak_parts.get(holder.role, 0))
    is_part = total_bytes(holder) < nbytes and format_size(total_bytes(holder)) != whole
    return f"part of the {whole} of {holder.role}" if is_part else holder.role


def tab_of(entry: HolderEntry, judgement: Judgement, sign: str = "") -> HolderTab:
    holder, verdict, nbytes = entry.holder, entry.verdict, total_bytes(entry.holder)
    devices = printable(", ".join(holder.retained_bytes))
    facts = [devices, role_text(holder, judgement), contents_and_sharing(holder)]
    badge = answers.badge(verdict) if verdict != Verdict.REACHABLE else None
    name, hint = details_of(holder.path).expression(), DOT.join(filter(None, facts))
    tone = colour_of(holder.role) if holder.role or verdict == Verdict.REACHABLE else verdict
    is_blamed = holder.fingerprint in judgement.fingerprints
    amount = sign + format_size(nbytes)
    return HolderTab(entry.key, amount, name, nbytes, [badge, hint], tone, is_blamed)


def tabs(rows: Sequence[HolderTab], chosen: str = "", note: Content = None) -> Html:
    """Render holders as tabs, beside a panel that the script fills with the chosen one's answer."""
    widest = max(row.nbytes for row in rows) or 1
    buttons = (
        tag(
            f"button.holder.{row.tone}{'.blamed' if row.is_blamed else ''}",
            tag("span.size", row.amount),
            tag("code", row.name),
            tag("span.share", tag("span", style=f"width:{row.nbytes / widest:.1%}")),
            tag("span.hint", row.hint),
            type="button",
            role="tab",
            data_choice=row.key,
        )
        for row in rows
    )
    items = tag("div", buttons, role="tablist", aria_orientation="vertical", aria_label="Holders")
    panel = tag("div.panel", role="tabpanel", tabindex=0, aria_label="The answer")
    return tag("div.card.holders", tag("div.list", items, note), panel, data_chosen=chosen or None)


def holder_list(
    table: HolderTable, judgement: Judgement, command: str, sign: str = "", chosen: str = ""
) -> Html:
    """Render a table of holders as tabs, which open on a problem's holder, or else on `chosen`.

    `command` prints the holders that it lacks.
    """
    rest = f" with {sign}{format_size(table.other_bytes)}"
    note = answers.left_out(table.other_count, "more holder", rest, command)
    rows = [tab_of(entry, judgement, sign) for entry in table.entries]
    return tabs(rows, next((row.key for row in rows if row.is_blamed), chosen), note)
