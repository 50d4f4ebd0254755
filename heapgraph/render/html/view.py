"""One process's view in a report. What matters most comes first, and gives the title."""

from collections import Counter
from typing import NamedTuple

from heapgraph._wording import PYTHON, format_bytes, format_changes, format_rate, format_size
from heapgraph.render.html import answers, summary, tables
from heapgraph.render.html.answer_store import NO_FILE, answer_store
from heapgraph.render.html.cycles import census_title, cycle_views
from heapgraph.render.html.diagnosis import diagnosis_box
from heapgraph.render.html.gpu import gpu_section
from heapgraph.render.html.holder_list import holder_list
from heapgraph.render.html.icicle import owners_section
from heapgraph.render.html.markup import Content, Html, join, tag, utf8_size
from heapgraph.render.html.modules import modules_section
from heapgraph.render.html.page import Section, frame, section
from heapgraph.render.html.peak import peak_section
from heapgraph.render.html.resident import findings_of, resident_section
from heapgraph.render.html.segments import segments_section
from heapgraph.render.html.timeline import timeline_section
from heapgraph.render.phrases import diff_headline
from heapgraph.render.text.diff import native_headline, type_changes
from heapgraph.render.text.layout import command
from heapgraph.render.text.peak import large_findings, peak_headline
from heapgraph.results.base import details_of
from heapgraph.results.diagnosis import Health, Problem
from heapgraph.results.diff import Diff
from heapgraph.results.fragmentation import Cause, failure_sentences
from heapgraph.results.holder import total_bytes
from heapgraph.results.report import Growth, Report

MAX_DEVICES_IN_TITLE = 3
MIN_OBJECT_BYTES_IN_TITLE = 2**20


class JobContext(NamedTuple):
    """What a process's view shows of the job that the process belongs to."""

    switch: Content = None  # the control that chooses among the processes
    title: str = ""  # what sets this one apart
    chosen: str = ""  # the key of the holder that sets it apart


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
    """Render the sections of a report that have something to show, in their usual order."""
    overview, growth, file = report.overview, report.growth, report.file or NO_FILE
    change, found = details_of(growth.diff).resident if growth else None, list[Section]()
    if report.peak is not None:
        found.append(peak_section(report.peak))
    if report.trends is not None:
        found.append(timeline_section(report.trends, findings_of(overview.host, change)))
    if growth is not None and (growth.holders.entries or report.trends is None):
        listing = command("diff", growth.file or "OLD", file, "-n", 1000)
        found.append(_growth_section(growth, listing))
    if report.holders.entries:
        holders = holder_list(report.holders, command("summary", file, "-n", 1000), chosen=chosen)
        hint = "Each storage counts once. Choose a holder to see what to drop."
        found.append(Section("holders", "Holders", hint, holders))
    cards = [summary.device_cards(overview), answers.notes(overview.notes)]
    found.append(Section("totals", "Totals", "", cards))
    held_on = (device for each in report.holders.entries for device in each.holder.retained_bytes)
    found.append(owners_section(report.icicles, next(held_on, PYTHON)))
    if report.modules is not None:
        found.append(modules_section(report.modules, command("modules", file, "-n", 1000)))
    devices = [tree.device for tree in report.icicles]
    if overview.gpus:
        changes = details_of(growth.diff).gpus if growth else []
        found.append(gpu_section(overview.gpus, changes, devices))
    if report.segments:
        found.append(segments_section(report.segments))
    if overview.host is not None:
        found.append(resident_section(overview.host, change, overview.mapped, devices))
    if report.cycles.kinds:
        keys = {entry.storage.id: entry.key for entry in report.storages.entries}
        views = cycle_views(report.cycles, keys, command("cycles", file, "--all", "-n", 1000))
        found.append(Section("cycles", "Cycles", f"{census_title(report.cycles)}.", views))
    if report.storages.entries:
        found.append(tables.storages_section(report.storages))
    found.append(tables.types_section(overview.types, type_changes(growth.diff) if growth else []))
    return found


def _memory_title(report: Report) -> str:
    """Make a title of the bytes on each device, and of the Python objects that have a row."""
    overview = report.overview
    memory = Counter({device: total.nbytes for device, total in overview.devices.items()})
    if len(+memory) > MAX_DEVICES_IN_TITLE:
        return f"{format_size(memory.total())} on {len(+memory)} devices"
    memory[PYTHON] = int(details_of(overview.python_holders).sizes.sum())
    if not report.holders.entries:
        return "No tensor, array or large collection holds memory"
    return format_bytes(dict((+memory).most_common()))


def _growth_title(change: Diff) -> str:
    """Make a title of what grew, with Python objects first if they grew the most."""
    objects, devices = details_of(change).object_bytes, change.bytes_by_device
    if objects > max([MIN_OBJECT_BYTES_IN_TITLE, *devices.values()]):
        return format_changes({PYTHON: objects} | devices)
    return diff_headline(change)


def _problem_title(problem: Problem) -> str:
    """Make a title of a problem's rate, or else its size, and its holder."""
    rate = problem.bytes_per_second
    amount = format_size(problem.nbytes) if rate is None else format_rate(rate)
    holder = problem.holder and details_of(problem.holder.path).expression()
    return f"{amount} in {holder or details_of(problem).part}"


def _has_grown_most_on_gpu(growth: Growth) -> bool:
    """Tell whether a part of a GPU has grown by more than any holder."""
    largest = max((total_bytes(entry.holder) for entry in growth.holders.entries), default=0)
    return any(each.nbytes > largest for each in details_of(growth.diff).gpu_growth)


def _title_and_first_section(report: Report, context: JobContext) -> tuple[str, str]:
    """Choose a report's title, and the name of the section that explains it."""
    overview, growth, failure = report.overview, report.growth, report.overview.failure
    if failure is not None:
        is_fragmented = failure.cause is Cause.FRAGMENTATION
        return failure_sentences(failure)[0], "segments" if is_fragmented else "holders"
    if report.peak is not None:
        peak = report.peak.peak
        return str(peak_headline(peak)), "peak" if large_findings(peak) else "holders"
    diagnosis, lead = report.diagnosis, "holders" if report.trends is None else "timeline"
    if diagnosis.verdict is Health.HEALTHY:
        return f"No leak: {_memory_title(report)}", lead
    own = (each for each in diagnosis.problems if each.pid == overview.origin.pid)
    if (worst := next(own, None)) and (growth is None or report.trends is not None):
        return _problem_title(worst), lead
    if context.title:
        return context.title, "holders"
    if growth is not None and overview.gpus and _has_grown_most_on_gpu(growth):
        return diff_headline(growth.diff), "gpu"
    if growth is not None and (native := details_of(growth.diff).native):
        return native_headline(native), "growth" if native.row else "resident"
    table = growth.holders if growth else report.holders
    change = details_of(growth.diff).resident if growth else None
    largest = max((total_bytes(entry.holder) for entry in table.entries), default=0)
    cause = max(findings_of(overview.host, change), key=lambda each: each.nbytes, default=None)
    is_native = cause is not None and cause.nbytes > largest
    if growth is not None:
        title = diff_headline(growth.diff) if is_native else _growth_title(growth.diff)
        return title, "resident" if is_native else "growth"
    if is_native and overview.host is not None:
        return f"{format_size(overview.host.resident)} resident", "resident"
    if report.trends is not None and not report.trends.timeline.growing:
        return f"Nothing is growing steadily: {_memory_title(report)}", lead
    return _memory_title(report), lead


def view(report: Report, max_bytes: int, context: JobContext) -> View:
    """Render one process's sections, then embed as many answers as fit in `max_bytes` in all."""
    title, lead = _title_and_first_section(report, context)
    first, *others = sorted(_sections(report, context.chosen), key=lambda each: each.name != lead)
    links = [(each.name, each.title) for each in (first, *others)]
    if context.switch:
        links.insert(1, ("processes", "Processes"))
    origin = tag("p.hint", summary.origin_text(report.overview.origin))
    body = [
        tag("header.top", tag("h1", title), origin),
        tag("noscript", tag("p.note", "Most of this report needs JavaScript.")),
        diagnosis_box(report, report.diagnosis),
        section(first),
        tag("div.slot"),  # for the comparison of processes, which all of them share
        map(section, others),
    ]
    content = frame(body, links, context.switch)
    store = answer_store(report.answers, report.file, max_bytes - utf8_size(content))
    return View(title, join(content, store), {answer.key for answer in report.answers})
