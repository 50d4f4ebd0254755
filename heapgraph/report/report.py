"""The HTML report."""

from heapgraph.analysis.holders import Places
from heapgraph.analysis.retainers import retainers
from heapgraph.report.answer import retention_view
from heapgraph.report.page import page


def report(places: Places, earlier: Places | None = None) -> str:
    holders = places.holders()[:20]
    answers = (retainers(places.heap, holder.storages[0].id) for holder in holders)
    return page("Report", map(retention_view, answers))
