"""The peak of a step: what it is made of, and what of that is idle."""

from heapgraph.render.html.answers import notes
from heapgraph.render.html.holder_list import row_of, tabs
from heapgraph.render.html.markup import Content, styled, tag
from heapgraph.render.html.page import Section
from heapgraph.render.html.summary import parts_bar
from heapgraph.render.text import peak as text
from heapgraph.results.base import details_of
from heapgraph.results.report import PeakTable


def peak_section(table: PeakTable) -> Section:
    peak, details = table.peak, details_of(table.peak)
    largest = sorted(details.parts().items(), key=lambda part: -part[1])
    bar = parts_bar({f"tone-{at}": part for at, part in enumerate(largest)}, table.keys)
    content: list[Content] = [tag("div.card.device", bar)]
    if large := table.idle[: len(text.large_findings(peak))]:
        lines = [*text.total_lines(peak), text.UNSEEN_READS]
        note = (tag("p.left-out", styled(line)) for line in lines)
        title = tag("h4", "Alive at the peak, although no operator read it again")
        content += [title, tabs([row_of(entry) for entry in large], note=note)]
    elif not details.has_failed:
        content.append(tag("p.card.empty", text.NOTHING_IDLE))
    where = "".join(str(line).strip() for line in text.peak_headline(peak)[1:])
    return Section("peak", "Peak", where, [content, notes(details.notes())])
