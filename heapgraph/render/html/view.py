"""One process's view in a report: the job's diagnosis, and then the evidence."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from heapgraph._wording import PYTHON, format_changes
from heapgraph.render.html import answers, summary, tables
from heapgraph.render.html.answer_store import NO_FILE, answer_store
from heapgraph.render.html.cycles import census_title, cycle_views
from heapgraph.render.html.diagnosis import diagnosis_content, verdict_title
from heapgraph.render.html.gpu import gpu_section
from heapgraph.render.html.holder_list import holder_list
from heapgraph.render.html.icicle import owners_section
from heapgraph.render.html.markup import Content, Html, join, tag, utf8_size
from heapgraph.render.html.modules import modules_section
from heapgraph.render.html.page import Section, frame, opening_section, section
from heapgraph.render.html.peak import peak_section
from heapgraph.render.html.resident import resident_section
from heapgraph.render.html.segments import segments_section
from heapgraph.render.html.timeline import timeline_section
from heapgraph.render.phrases import DOT, diff_headline
from heapgraph.render.text.diagnosis import evidence_text
from heapgraph.render.text.diff import native_headline, type_changes
from heapgraph.render.text.layout import command
from heapgraph.results.base import details_of
from heapgraph.results.diagnosis import Health
from heapgraph.results.diff import Diff
from heapgraph.results.report import Growth, Report
from heapgraph.results.timeline import MIN_SAMPLES

MIN_OBJECT_BYTES_IN_HEADLINE = 2**20
PROCESSES = Section("processes", "Processes", None, None)  # its place; all views share its content


class JobContext(NamedTuple):
    """What a process's view shows of the job that the process belongs to."""

    omissions: Sequence[str] = ()  # which files of its directory are left out, and why
    switch: Content = None  # the control that chooses among the processes
    other_views: Mapping[int, int] = MappingProxyType({})  # the position of each, by its pid
    chosen: str = ""  # the key of the holder that sets this process apart


class View(NamedTuple):
    title: str
    html: Html
    keys: set[str]  # of its answers and commands


def _growth_headline(change: Diff) -> Content:
    """Say what has grown: native memory if much has, Python objects if much have, and tensors."""
    details, headline = details_of(change), diff_headline(change)
    if details.object_bytes >= MIN_OBJECT_BYTES_IN_HEADLINE:
        headline = f"{format_changes({PYTHON: details.object_bytes})}{DOT}{headline}"
    if details.native is None:
        return headline
    return tag("a", native_headline(details.native), href="#at=resident"), DOT, headline


def _growth_section(report: Report, growth: Growth) -> Section:
    grown: Content = tag("p.card.empty", "No holder grew.")
    if growth.holders.entries:
        listing = command("diff", growth.file or "OLD", report.file or NO_FILE, "-n", 1000)
        grown = holder_list(growth.holders, report.judgement, listing, "+")
    since = summary.origin_text(growth.since, with_versions=False)
    headline = tag("p.headline", _growth_headline(growth.diff))
    content = [answers.notes(growth.diff.notes), headline, grown]
    return Section("growth", "Growth", f"Since {since}.", content)


def _changes(report: Report) -> list[Section]:
    """Render the timeline and the growth. A timeline that is too short to judge comes second."""
    growth, trends = report.growth, report.trends
    found = [_growth_section(report, growth)] if growth else []
    if trends is not None:
        is_short = len(details_of(trends.timeline).times) < MIN_SAMPLES
        found.insert(len(found) if is_short else 0, timeline_section(trends, report.judgement))
    return found


def _contents(report: Report, chosen: str) -> list[Section]:
    """Render the sections on what is in the snapshot, less those that have nothing to show."""
    overview, file, judgement = report.overview, report.file or NO_FILE, report.judgement
    change = details_of(report.growth.diff) if report.growth else None
    devices, found = [tree.device for tree in report.icicles], list[Section]()
    if overview.gpus:
        changes, has_advice = change.gpus if change else [], not judgement.is_settled
        found.append(gpu_section(overview.gpus, changes, devices, has_advice=has_advice))
    if report.holders.entries:
        listing = command("summary", file, "-n", 1000)
        holders = holder_list(report.holders, judgement, listing, chosen=chosen)
        hint = "Each storage counts once. Choose a holder to see what keeps it alive."
        found.append(Section("holders", "Holders", hint, holders))
    cards = [summary.device_cards(overview), answers.notes(overview.notes)]
    found.append(Section("totals", "Totals", "", cards))
    held_on = (device for each in report.holders.entries for device in each.holder.retained_bytes)
    found.append(owners_section(report.icicles, next(held_on, PYTHON)))
    if report.modules is not None:
        found.append(modules_section(report.modules, command("modules", file, "-n", 1000)))
    if report.segments:
        found.append(segments_section(report.segments))
    if overview.host is not None:
        has_advice = report.diagnosis.verdict is Health.UNDECIDED
        resident = overview.host, change.resident if change else None, overview.mapped
        found.append(resident_section(*resident, devices, has_advice=has_advice))
    if report.cycles.kinds:
        keys = {entry.storage.id: entry.key for entry in report.storages.entries}
        listing = command("cycles", file, "--all", "-n", 1000)
        views = cycle_views(report.cycles, keys, listing, judgement)
        found.append(Section("cycles", "Cycles", f"{census_title(report.cycles)}.", views))
    if report.storages.entries:
        found.append(tables.storages_section(report.storages))
    types = type_changes(report.growth.diff) if report.growth else []
    return [*found, tables.types_section(overview.types, types)]


def _opening(report: Report, context: JobContext) -> list[Section]:
    """Render the diagnosis and any peak. The peak comes first if there is no problem."""
    diagnosis = report.diagnosis
    content = diagnosis_content(diagnosis, context.omissions, context.other_views)
    evidence = f"from {evidence_text(details_of(diagnosis).extent)}"
    found = [Section("diagnosis", "Diagnosis", evidence, content, verdict_title(diagnosis))]
    if report.peak is not None:
        peak = peak_section(report.peak, report.judgement)
        found.insert(1 if diagnosis.problems else 0, peak)
    return found


def view(report: Report, max_bytes: int, context: JobContext) -> View:
    """Render one process's sections, then embed as many answers as fit in `max_bytes` in all."""
    first, *others = _opening(report, context)
    others += [*_changes(report), *([PROCESSES] if context.switch else [])]
    others += _contents(report, context.chosen)
    origin = tag("p.hint.origin", summary.origin_text(report.overview.origin))
    body = [
        tag("noscript", tag("p.note", "Most of this report needs JavaScript.")),
        opening_section(first, origin),
        (tag("div.slot") if each is PROCESSES else section(each) for each in others),
    ]
    content = frame(body, [(each.name, each.title) for each in (first, *others)], context.switch)
    store = answer_store(report.answers, report.file, max_bytes - utf8_size(content))
    return View(first.finding, join(content, store), {answer.key for answer in report.answers})
