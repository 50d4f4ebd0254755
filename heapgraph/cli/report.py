"""`heapgraph report`: of one file, or of a job's directory."""

import os
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from heapgraph._snapshot import opened
from heapgraph._wording import counted
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.overview.comparison import compare, digest
from heapgraph.analysis.report import sections
from heapgraph.analysis.report.sections import ReportSources
from heapgraph.analysis.timeline.trends import Series, timeline
from heapgraph.cli.directories import growth_in, latest_of_each_rank, open_directory
from heapgraph.cli.export import announce_output, check_output
from heapgraph.cli.terminal import progress, tell
from heapgraph.cli.values import InputError
from heapgraph.diagnoses.saved import diagnose_directory
from heapgraph.graph.atomic import replacing
from heapgraph.render.html.report import job_page, report_page
from heapgraph.results.base import details_of
from heapgraph.results.comparison import ComparisonDetails, Digest
from heapgraph.results.diagnosis import Diagnosis
from heapgraph.results.report import Report
from heapgraph.results.timeline import MIN_SAMPLES
from heapgraph.timelines.directory import Directory, Progress, SavedProcess, of_latest_run
from heapgraph.timelines.series import has_series, series_of

MAX_PROCESSES = 8  # that get their own view; the others are only compared


class ReportReader:
    """Reads snapshots for a report, with their keys redacted if that is wanted."""

    def __init__(self, update: Progress, *, is_redacted: bool) -> None:
        self._update, self._is_redacted = update, is_redacted

    def _load(self, path: str) -> Attribution:
        """Load a snapshot file, and return the index of its storages' holders."""
        self._update(f"Reading {path}")
        return details_of(opened(path, redact=self._is_redacted)).attribution()

    def sources(
        self,
        path: str,
        earlier: str | None,
        series: Series | None = None,
        diagnosis: Diagnosis | None = None,
    ) -> ReportSources:
        """Load a snapshot, and any earlier one, as the inputs of a report."""
        attribution = self._load(path)
        before = None if earlier is None else self._load(earlier)
        peaks = attribution.heap.graph.facts.peaks
        return ReportSources(attribution, path, peaks, before, earlier, series, diagnosis)

    def series(self, directory: Directory, process: SavedProcess) -> Series | None:
        """Read a process's snapshots as a time series; None if it has one."""
        if not has_series(directory.path, process):
            return None
        return series_of(directory, process, self._update, redacted=self._is_redacted)

    def sources_of_process(
        self, process: SavedProcess, series: Series | None, diagnosis: Diagnosis
    ) -> ReportSources:
        """Load a process's report inputs, with its first snapshot if its timeline is unclear."""
        path, first = process.best_file.path, process.files[0].path
        if series is None or first == path:
            return self.sources(path, None, series, diagnosis)
        has_no_holder = any(details_of(each).device is None for each in timeline(series).growing)
        is_unclear = has_no_holder or len(series.samples) < MIN_SAMPLES
        return self.sources(path, first if is_unclear else None, series, diagnosis)

    def job_page(self, directory: Directory) -> str:
        """Render the HTML report of all the processes in a directory."""
        processes = latest_of_each_rank(directory.processes)
        if others := len(directory.processes) - len(processes):
            tell(f"leaving out {counted(others, 'process', 'es')} whose rank was started again")
        diagnosis = diagnose_directory(directory, None, self._update, redacted=self._is_redacted)
        if len(processes) == 1:
            series = self.series(directory, processes[0])
            sources = self.sources_of_process(processes[0], series, diagnosis)
            return report_page(partial(sections.report, sources))
        by_file = {each.best_file.path: each for each in processes}

        def summarised(path: str) -> Digest:
            series = self.series(directory, by_file[path])
            return replace(
                digest(self._load(path), path), growth=series and growth_in(series, None)
            )

        def open_process(path: str) -> Callable[[float], Report]:
            series = self.series(directory, by_file[path])
            return partial(
                sections.report, self.sources_of_process(by_file[path], series, diagnosis)
            )

        comparison = compare(map(summarised, by_file))
        details, latest = details_of(comparison), list(map(id, of_latest_run(processes)))
        old = {path for path, each in by_file.items() if each.files[1:] and id(each) not in latest}
        chosen = {
            at: partial(open_process, details.processes[at].file or "")
            for at in _processes_to_detail(details, diagnosis, old)
        }
        return job_page(comparison, chosen, directory.path, directory.failures)


def _processes_to_detail(
    details: ComparisonDetails, diagnosis: Diagnosis, old: set[str]
) -> list[int]:
    """Pick the positions of the processes that get their own view in the report.

    Those with problems come first, then other growth, outliers and size. Those whose files are
    `old`, from an earlier run, come last.
    """
    ailing = [
        e for problem in diagnosis.problems for e in details.processes if e.pid == problem.pid
    ]
    largest = sorted(details.processes, key=lambda each: -each.nbytes)
    ranked = [*ailing, *details.grown, *(each.process for each in details.outliers), *largest]
    ranked.sort(key=lambda each: each.file in old)
    positions = {id(each): at for at, each in enumerate(details.processes)}
    return list(dict.fromkeys(positions[id(each)] for each in ranked))[:MAX_PROCESSES]


def report(options: Namespace) -> int:
    """Write the HTML report of a snapshot file or of a job's directory."""
    check_output(options.output, options.file, options.earlier)
    if not options.output.lower().endswith((".html", ".htm")):
        raise InputError(f"the report is a web page, so {options.output} must end in .html")
    is_directory = os.path.isdir(os.path.expanduser(options.file))
    if is_directory and options.earlier is not None:
        raise InputError("--earlier goes with one file; a directory's report has its timeline")
    directory = open_directory(options.file) if is_directory else None
    with progress(f"Writing {options.output}") as update:
        reader = ReportReader(update, is_redacted=options.redact)
        if directory is None:
            sources = reader.sources(options.file, options.earlier)
            text = report_page(partial(sections.report, sources))
        else:
            text = reader.job_page(directory)
        with replacing(options.output) as stream:
            stream.write(text.encode())
    return announce_output(options.output)
