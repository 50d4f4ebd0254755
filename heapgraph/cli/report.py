"""`heapgraph report`: of one file, or of a job's directory."""

import os
from argparse import Namespace
from dataclasses import replace
from functools import partial

from heapgraph._snapshot import diagnosis_for_report, opened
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
from heapgraph.diagnoses.saved import diagnose_directory, omissions
from heapgraph.graph.atomic import replacing
from heapgraph.render.html.report import Reporter, job_page, report_page
from heapgraph.results.base import details_of
from heapgraph.results.comparison import ComparisonDetails
from heapgraph.results.diagnosis import Diagnosis
from heapgraph.results.timeline import MIN_SAMPLES
from heapgraph.timelines.directory import (
    Directory,
    Progress,
    SavedProcess,
    is_exit_snapshot,
    of_latest_run,
)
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
        """Load a snapshot, and any earlier one. Without its job's `diagnosis`, it gets its own."""
        attribution = self._load(path)
        before = None if earlier is None else self._load(earlier)
        diagnosis = diagnosis or diagnosis_for_report(attribution, before)
        peaks = attribution.heap.graph.facts.peaks
        return ReportSources(attribution, diagnosis, path, peaks, before, earlier, series)

    def _file_and_series(
        self, directory: Directory, process: SavedProcess
    ) -> tuple[str, Series | None]:
        """Choose the snapshot for a process's view, and read the series that ends with it."""
        best = process.best_file.path
        if not has_series(directory.path, process):
            return best, None
        series = series_of(directory, process, self._update, redacted=self._is_redacted)
        has_lost_variables = series.files[-1] != best and is_exit_snapshot(series.files[-1])
        return (best, None) if has_lost_variables else (series.files[-1], series)

    def _reporter(
        self, directory: Directory, process: SavedProcess, diagnosis: Diagnosis
    ) -> Reporter:
        """Load a process's report inputs, with its first snapshot if its timeline is unclear."""
        path, series = self._file_and_series(directory, process)
        earlier = None
        if series is not None and series.files[1:]:
            has_no_holder = any(details_of(t).device is None for t in timeline(series).growing)
            is_unclear = has_no_holder or len(series.samples) < MIN_SAMPLES
            earlier = series.files[0] if is_unclear else None
        return partial(sections.report, self.sources(path, earlier, series, diagnosis))

    def job_page(self, directory: Directory) -> str:
        """Render the HTML report of the processes of a directory's latest run."""
        latest = of_latest_run(directory.processes)
        processes, left_out = latest_of_each_rank(latest), omissions(directory, latest)
        if others := len(latest) - len(processes):
            restarted = f"{counted(others, 'process', 'es')} whose rank was started again"
            tell(f"leaving out {restarted}")
            left_out.append(f"Judged, but not shown below: {restarted}.")
        diagnosis = diagnose_directory(directory, None, self._update, redacted=self._is_redacted)
        if len(processes) == 1:
            return report_page(self._reporter(directory, processes[0], diagnosis), left_out)
        digests, by_file = [], {}
        for process in processes:
            path, series = self._file_and_series(directory, process)
            found = digest(self._load(path), path)
            digests.append(replace(found, growth=series and growth_in(series, None)))
            by_file[path] = process
        comparison = compare(digests)
        details = details_of(comparison)
        reporters = {
            at: partial(
                self._reporter, directory, by_file[details.processes[at].file or ""], diagnosis
            )
            for at in _processes_to_detail(details, diagnosis)
        }
        return job_page(comparison, reporters, directory.path, left_out)


def _processes_to_detail(details: ComparisonDetails, diagnosis: Diagnosis) -> list[int]:
    """Pick the positions of the processes that get their own view in the report.

    Those with problems come first, then other growth, outliers and size.
    """
    pids = [problem.pid for problem in diagnosis.problems]
    pids += (other.pid for problem in diagnosis.problems for other in details_of(problem).others)
    ailing = [each for pid in pids for each in details.processes if each.pid == pid]
    largest = sorted(details.processes, key=lambda each: -each.nbytes)
    ranked = [*ailing, *details.grown, *(each.process for each in details.outliers), *largest]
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
