"""The HTML report, of one process or of a job's. It stays within a size, and says what it lacks."""

from collections.abc import Callable, Mapping

from heapgraph.render.html.markup import Content, Html, size_of, tag
from heapgraph.render.html.page import page, section
from heapgraph.render.html.processes import ProcessTables
from heapgraph.render.html.view import Setting, View, view
from heapgraph.render.text.comparison import outlier_line, process_name
from heapgraph.results.base import details_of
from heapgraph.results.comparison import Comparison, ComparisonDetails
from heapgraph.results.report import Report, holder_key

STYLES = ("report.css", "icicle.css", "charts.css")
SCRIPTS = (
    "answers.js",
    "holders.js",
    "search.js",
    "storages.js",
    "icicle.js",
    "modules.js",
    "views.js",
)
MOST_BYTES = 4_000_000  # of all processes' parts, which leaves room for the script and the rest
LEAST_SHARE = 0.001

Reporter = Callable[[float], Report]  # makes a report whose tables have this share of their rows


def _fitted(make: Reporter, share: float, setting: Setting) -> View:
    """A process's part, within its share of the bytes even if its names are very long."""
    room = int(MOST_BYTES * share)
    found = view(make(share), room, setting)
    while size_of(found.html) > room and share > LEAST_SHARE:
        share /= 2
        found = view(make(share), room, setting)
    return found


def _page(views: Mapping[int, View], shared: Content = None) -> str:
    """The first view is the one that the page opens on."""
    parts = [tag("div.view", each.html, data_process=at) for at, each in views.items()]
    close = tag("button.plain.close", "Close", type="button")
    drawer = tag(
        "aside",
        close,
        tag("div.panel", tabindex=-1),
        id="drawer",
        hidden="",
        aria_label="The answer",
    )
    body = [parts[0], tag("template", parts[1:], id="views"), shared, drawer]
    return page(next(iter(views.values())).title, body, STYLES + SCRIPTS)


def report_page(make: Reporter) -> str:
    return _page({0: _fitted(make, 1, Setting())})


def _switch(details: ComparisonDetails, positions: list[int]) -> Html:
    options = (
        tag("option", process_name(details.processes[at], details), value=at) for at in positions
    )
    return tag("select", options, aria_label="Process")


def job_page(
    comparison: Comparison,
    reporters: Mapping[int, Callable[[], Reporter]],
    directory: str,
    failures: list[str],
) -> str:
    """`reporters` open some of the processes, the most telling first. One is open at a time."""
    details, views = details_of(comparison), dict[int, View]()
    switch = _switch(details, sorted(reporters))
    for at, open_process in reporters.items():
        setting = Setting(switch)
        for outlier in reversed(details.outliers):
            if outlier.process is details.processes[at]:
                title, key = str(outlier_line(outlier, details)), holder_key(outlier.fingerprint)
                setting = Setting(switch, title, key)
        share = (1 if views else 3) / (len(reporters) + 2)
        views[at] = _fitted(open_process(), share, setting)
    tables = ProcessTables(details, {at: each.keys for at, each in views.items()}, directory)
    return _page(views, section(tables.section(failures)))
