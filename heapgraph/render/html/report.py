"""The HTML report, of one process or of a job's. It stays within a size, and says what it lacks."""

from collections.abc import Callable, Mapping, Sequence

from heapgraph.render.html.markup import Content, Html, tag, utf8_size
from heapgraph.render.html.page import page, section
from heapgraph.render.html.processes import ProcessTables
from heapgraph.render.html.view import JobContext, View, view
from heapgraph.render.text.comparison import process_name
from heapgraph.results.base import details_of
from heapgraph.results.comparison import Comparison, ComparisonDetails
from heapgraph.results.report import Report, holder_key

STYLES = ("report.css", "diagnosis.css", "icicle.css", "charts.css")
SCRIPTS = (
    "answers.js",
    "diagnosis.js",
    "holders.js",
    "search.js",
    "storages.js",
    "icicle.js",
    "modules.js",
    "views.js",
)
MAX_BYTES = 4_000_000  # for the views of all processes; the script and the rest come on top
MIN_SHARE = 0.001

Reporter = Callable[[float], Report]  # makes a report whose tables have this share of their rows


def _fitted_view(make: Reporter, share: float, context: JobContext) -> View:
    """Render a process's view, with tables so short that it fits in its `share` of MAX_BYTES."""
    max_bytes = int(MAX_BYTES * share)
    found = view(make(share), max_bytes, context)
    while (nbytes := utf8_size(found.html)) > max_bytes and share > MIN_SHARE:
        share *= max_bytes / nbytes / 2
        found = view(make(share), max_bytes, context)
    return found


def _page(views: Mapping[int, View], shared: Content = None) -> str:
    """Assemble the views of processes into one HTML page, which opens on the first."""
    parts = [tag("div.view", each.html, data_process=at) for at, each in views.items()]
    close = tag("button.plain.close", "Close", type="button")
    panel = tag("div.panel", tabindex=-1)
    drawer = tag("aside", close, panel, id="drawer", hidden="", aria_label="The answer")
    body = [parts[0], tag("template", parts[1:], id="views"), shared, drawer]
    return page(next(iter(views.values())).title, body, STYLES + SCRIPTS)


def report_page(make: Reporter, omissions: Sequence[str] = ()) -> str:
    """Render the HTML report of a single process."""
    return _page({0: _fitted_view(make, 1, JobContext(omissions))})


def _process_selector(details: ComparisonDetails, positions: list[int]) -> Html:
    names = {at: process_name(details.processes[at], details) for at in positions}
    options = (tag("option", name, value=at) for at, name in names.items())
    return tag("select", options, aria_label="Process")


def job_page(
    comparison: Comparison,
    reporters: Mapping[int, Callable[[], Reporter]],
    directory: str,
    omissions: Sequence[str],
) -> str:
    """Render the HTML report of several processes: their comparison, and a view of some.

    `reporters` load those, the most important first. Only one is in memory at a time.
    """
    details, views = details_of(comparison), dict[int, View]()
    switch = _process_selector(details, sorted(reporters))
    for at, open_process in reporters.items():
        others = {details.processes[other].pid: other for other in reporters if other != at}
        own = (each for each in details.outliers if each.process is details.processes[at])
        chosen = next((holder_key(each.fingerprint) for each in own), "")
        context = JobContext(omissions, switch, others, chosen)
        share = (1 if views else 3) / (len(reporters) + 2)
        views[at] = _fitted_view(open_process(), share, context)
    tables = ProcessTables(details, {at: each.keys for at, each in views.items()}, directory)
    return _page(views, section(tables.section()))
