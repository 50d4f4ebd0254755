"""The peak of a step: what it is made of, and what of that is idle."""

from heapgraph._wording import format_size
from heapgraph.render.html.answers import notes
from heapgraph.render.html.colours import colour_of
from heapgraph.render.html.holder_list import tab_of, tabs
from heapgraph.render.html.markup import Content, styled, tag
from heapgraph.render.html.page import Section
from heapgraph.render.html.summary import parts_bar
from heapgraph.render.html.tables import table_card
from heapgraph.render.text import peak as text
from heapgraph.results.base import details_of
from heapgraph.results.report import Judgement, PeakTable


def peak_section(table: PeakTable, judgement: Judgement) -> Section:
    peak, details = table.peak, details_of(table.peak)
    largest = sorted(details.parts().items(), key=lambda part: -part[1])
    bar = parts_bar({colour_of(part[0], at): part for at, part in enumerate(largest)}, table.keys)
    content: list[Content] = [tag("div.card.device", bar)]
    for hint in text.untrained_lines(peak):
        content.append(tag("p.card.empty", ((styled(line), " ") for line in hint)))
    if large := table.idle[: len(text.large_findings(peak))]:
        lines = [*text.total_lines(peak), text.UNSEEN_READS]
        note = (tag("p.left-out", styled(line)) for line in lines)
        title = tag("h4", "Alive at the peak, although no operator read it again")
        content += [title, tabs([tab_of(entry, judgement) for entry in large], note=note)]
    elif not details.has_failed:
        content.append(tag("p.card.empty", text.NOTHING_IDLE))
    if groups := details.groups():
        rows = ((format_size(each.nbytes), each.title, ", ".join(each.lines)) for each in groups)
        content += [
            tag("h4", text.BY_OPERATOR),
            table_card(("Size", "Tensors", "Made at"), rows, 1),
        ]
    content.append(notes(details.notes()))
    return Section("peak", "Peak", text.peak_place(peak), content, str(text.peak_headline(peak)))
