"""One process's part of a report. What matters most comes first, and gives the title."""

from collections import Counter
from typing import NamedTuple

from heapgraph._wording import (
    PYTHON,
    format_bytes,
    format_changes,
    format_rate,
    format_size,
    printable,
)
from heapgraph.render.html import answers, summary, tables
from heapgraph.render.html.answer_store import NO_FILE, answer_store
from heapgraph.render.html.cycles import census_title, cycle_views
from heapgraph.render.html.holder_list import holder_list
from heapgraph.render.html.icicle import owners_section
from heapgraph.render.html.markup import Content, Html, join, size_of, tag
from heapgraph.render.html.modules import modules_section
from heapgraph.render.html.page import Section, frame, section
from heapgraph.render.html.peak import peak_section
from heapgraph.render.html.resident import findings_of, resident_section
from heapgraph.render.html.segments import segments_section
from heapgraph.render.html.timeline import timeline_section
from heapgraph.render.phrases import diff_headline, failure_sentences
from heapgraph.render.text.diff import type_changes
from heapgraph.render.text.lines import command
from heapgraph.render.text.peak import large_findings, peak_headline
from heapgraph.results.base import details_of
from heapgraph.results.diff import Diff
from heapgraph.results.fragmentation import Cause
from heapgraph.results.holder import total_bytes
from heapgraph.results.report import Growth, Report
from heapgraph.results.timeline import FEWEST_SAMPLES

MOST_DEVICES_IN_TITLE = 3
LEAST_OBJECTS_IN_TITLE = 2**20  # bytes


class Setting(NamedTuple):
    """What a process's part has of the job that it is one of."""

    switch: Content = None  # the control that chooses among the processes
    title: str = ""  # what sets this one apart
    chosen: str = ""  # the key of the holder that does


class View(NamedTuple):
    title: str
    html: Html
    keys: set[str]  # of its answers and commands


def _growth_section(growth: Growth, listing: str) -> Section:
    grown: Content = tag("p.card.empty", "No holder grew.")
    if growth.holders.entries:
        grown = holder_list(growth.holders, listing, "+")
    since = summary.origin_text(growth.since, with_versions=False)
    content = [answers.notes(growth.diff.notes), grown]
    return Section("growth", "Growth", f"Since {since}.", content)


def _sections(report: Report, chosen: str) -> list[Section]:
    """Those that have something to say, in their usual order."""
    overview, growth, file = report.overview, report.growth, report.file or NO_FILE
    change, found = details_of(growth.diff).resident if growth else None, list[Section]()
    if report.peak is not None:
        found.append(peak_section(report.peak))
    if report.trends is not None:
        found.append(timeline_section(report.trends, findings_of(overview.host, change)))
    if growth is not None and (growth.holders.entries or report.trends is None):
        found.append(
            _growth_section(growth, command("diff", growth.file or "OLD", file, "-n", 1000))
        )
    if report.holders.entries:
        holders = holder_list(report.holders, command("summary", file, "-n", 1000), chosen=chosen)
        hint = "Each storage counts once. Choose a holder to see what to drop."
        found.append(Section("holders", "Holders", hint, holders))
    cards = [summary.device_cards(overview), answers.notes(overview.notes)]
    found.append(Section("totals", "Totals", "", cards))
    first = next(
        (printable(d) for e in report.holders.entries for d in e.holder.retained_bytes), PYTHON
    )
    found.append(owners_section(report.icicles, first))
    if report.modules is not None:
        found.append(modules_section(report.modules, command("modules", file, "-n", 1000)))
    if report.segments:
        found.append(segments_section(report.segments))
    if overview.host is not None:
        devices = [tree.device for tree in report.icicles]
        found.append(resident_section(overview.host, change, overview.mapped, devices))
    if report.cycles.kinds:
        keys = {entry.storage.id: entry.key for entry in report.storages.entries}
        views = cycle_views(report.cycles, keys, command("cycles", file, "--all", "-n", 1000))
        found.append(Section("cycles", "Cycles", f"{census_title(report.cycles)}.", views))
    if report.storages.entries:
        found.append(tables.storages_section(report.storages))
    return [
        *found,
        tables.types_section(overview.types, type_changes(growth.diff) if growth else []),
    ]


def _memory_title(report: Report) -> str:
    """The tensors and arrays of each device, and the Python objects that have a row."""
    overview = report.overview
    memory = Counter({device: total.nbytes for device, total in overview.devices.items()})
    if len(+memory) > MOST_DEVICES_IN_TITLE:
        return f"{format_size(memory.total())} on {len(+memory)} devices"
    memory[PYTHON] = int(details_of(overview.python_holders).sizes.sum())
    if not report.holders.entries:
        return "No tensor, array or large collection holds memory"
    return format_bytes(dict((+memory).most_common()))


def _growth_title(change: Diff) -> str:
    """Python objects come first, if they have grown the most."""
    objects, devices = details_of(change).object_bytes, change.bytes_by_device
    if objects > max([LEAST_OBJECTS_IN_TITLE, *devices.values()]):
        return format_changes({PYTHON: objects} | devices)
    return diff_headline(change)


def _lead(report: Report, setting: Setting) -> tuple[str, str]:
    """The title, and the name of the section that explains it."""
    overview, growth, failure = report.overview, report.growth, report.overview.failure
    if failure is not None:
        lead = "segments" if failure.cause is Cause.FRAGMENTATION else "holders"
        return failure_sentences(failure)[0].removesuffix("."), lead
    if report.peak is not None:
        peak = report.peak.peak
        return str(peak_headline(peak)[0]), "peak" if large_findings(peak) else "holders"
    timeline = None if report.trends is None else report.trends.timeline
    if timeline and timeline.growing and len(details_of(timeline).times) >= FEWEST_SAMPLES:
        worst = timeline.growing[0]
        return f"{format_rate(worst.bytes_per_second)} in {worst.name}", "timeline"
    if setting.title:
        return setting.title, "holders"
    table, change = (
        (growth.holders, details_of(growth.diff).resident) if growth else (report.holders, None)
    )
    largest = max((total_bytes(entry.holder) for entry in table.entries), default=0)
    cause = max(findings_of(overview.host, change), key=lambda each: each.nbytes, default=None)
    is_native = cause is not None and cause.nbytes > largest
    if growth is not None:
        title = diff_headline(growth.diff) if is_native else _growth_title(growth.diff)
        return title, "resident" if is_native else "growth"
    if is_native and overview.host is not None:
        return f"{format_size(overview.host.resident)} resident", "resident"
    if report.trends is not None:
        return f"Nothing is growing steadily: {_memory_title(report)}", "timeline"
    return _memory_title(report), "holders"


def view(report: Report, room: int, setting: Setting) -> View:
    """Its answers fill what the rest leaves of so many bytes."""
    (title, lead), failure = _lead(report, setting), report.overview.failure
    first, *others = sorted(_sections(report, setting.chosen), key=lambda each: each.name != lead)
    links = [(each.name, each.title) for each in others]
    links[:0] = [(first.name, first.title), *[("processes", "Processes")] * bool(setting.switch)]
    _, why, remedy = failure_sentences(failure) if failure else ("", [], "")
    body = [
        tag(
            "header.top",
            tag("h1", title),
            tag("p.hint", summary.origin_text(report.overview.origin)),
        ),
        tag("noscript", tag("p.note", "Most of this report needs JavaScript.")),
        tag("p.note", " ".join([*why, remedy])) if why else None,
        section(first),
        tag("div.slot"),  # for the comparison of processes, which all of them share
        map(section, others),
    ]
    content = frame(body, links, setting.switch)
    store = answer_store(report.answers, report.file, room - size_of(content))
    return View(title, join(content, store), {answer.key for answer in report.answers})
