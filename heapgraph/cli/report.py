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
from heapgraph.analysis.report import query
from heapgraph.analysis.timeline.query import Series, timeline
from heapgraph.cli.directories import MOST_FILES, growth_in, latest_of_each_rank, open_directory
from heapgraph.cli.export import check_output, wrote
from heapgraph.cli.terminal import progress, tell
from heapgraph.cli.values import InputError
from heapgraph.graph.atomic import replacing
from heapgraph.render.html.report import job_page, report_page
from heapgraph.results.base import details_of
from heapgraph.results.comparison import ComparisonDetails
from heapgraph.results.report import Report
from heapgraph.results.timeline import FEWEST_SAMPLES
from heapgraph.timelines.directory import Directory, Progress, SavedProcess, of_latest_run
from heapgraph.timelines.series import has_series, series_of

MOST_PROCESSES = 8  # that get their own part; the others are only compared


class Reports:
    """Reads snapshots for a report, with their keys redacted if that is wanted."""

    def __init__(self, update: Progress, *, is_redacted: bool) -> None:
        self._update, self._is_redacted = update, is_redacted

    def _open(self, path: str) -> Attribution:
        self._update(f"Reading {path}")
        return details_of(opened(path, redact=self._is_redacted)).attribution()

    def sources(
        self, path: str, earlier: str | None, series: Series | None = None
    ) -> query.Sources:
        attribution = self._open(path)
        before = None if earlier is None else self._open(earlier)
        return query.Sources(
            attribution, path, attribution.heap.graph.facts.peaks, before, earlier, series
        )

    def series(
        self, directory: Directory, process: SavedProcess, most: int | None = None
    ) -> Series | None:
        """None for a process that has only one snapshot."""
        if not has_series(directory.path, process):
            return None
        return series_of(directory.path, process, self._update, most, redacted=self._is_redacted)

    def of_process(self, process: SavedProcess, series: Series | None) -> query.Sources:
        """It is also compared with its first snapshot, if the timeline cannot name a leak."""
        path, first = process.informative.path, process.files[0].path
        if series is None or first == path:
            return self.sources(path, None, series)
        has_no_holder = any(details_of(each).device is None for each in timeline(series).growing)
        is_unclear = has_no_holder or len(series.samples) < FEWEST_SAMPLES
        return self.sources(path, first if is_unclear else None, series)

    def job_page(self, directory: Directory) -> str:
        processes = latest_of_each_rank(directory.processes)
        if others := len(directory.processes) - len(processes):
            tell(f"leaving out {counted(others, 'process', 'es')} whose rank was started again")
        if len(processes) == 1:
            sources = self.of_process(processes[0], self.series(directory, processes[0]))
            return report_page(partial(query.report, sources))
        most = MOST_FILES if len(processes) > MOST_PROCESSES else None
        by_file = {each.informative.path: each for each in processes}
        series = {path: self.series(directory, each, most) for path, each in by_file.items()}
        comparison = compare(
            replace(digest(self._open(path), path), growth=each and growth_in(each, None))
            for path, each in series.items()
        )

        def open_process(path: str) -> Callable[[float], Report]:
            whole = self.series(directory, by_file[path]) if most else series[path]
            return partial(query.report, self.of_process(by_file[path], whole))

        details, latest = details_of(comparison), list(map(id, of_latest_run(processes)))
        old = {path for path, each in by_file.items() if series[path] and id(each) not in latest}
        chosen = {
            at: partial(open_process, details.processes[at].file or "")
            for at in _most_telling(details, old)
        }
        return job_page(comparison, chosen, directory.path, directory.failures)


def _most_telling(details: ComparisonDetails, old: set[str]) -> list[int]:
    """The positions of those that leak, that stand out, that grew, and of the largest.

    Those whose files are `old`, from an earlier run, come last.
    """
    steady = [each for each in details.grown if each.growth and each.growth.is_steady]
    largest = sorted(details.processes, key=lambda each: -each.nbytes)
    ranked = [*steady, *(each.process for each in details.outliers), *details.grown, *largest]
    ranked.sort(key=lambda each: each.file in old)
    positions = {id(each): at for at, each in enumerate(details.processes)}
    return list(dict.fromkeys(positions[id(each)] for each in ranked))[:MOST_PROCESSES]


def report(options: Namespace) -> int:
    check_output(options.output, options.file, options.earlier)
    if not options.output.lower().endswith((".html", ".htm")):
        raise InputError(f"the report is a web page, so {options.output} must end in .html")
    is_directory = os.path.isdir(os.path.expanduser(options.file))
    if is_directory and options.earlier is not None:
        raise InputError("--earlier goes with one file; a directory's report has its timeline")
    directory = open_directory(options.file) if is_directory else None
    with progress(f"Writing {options.output}") as update:
        reports = Reports(update, is_redacted=options.redact)
        if directory is None:
            text = report_page(
                partial(query.report, reports.sources(options.file, options.earlier))
            )
        else:
            text = reports.job_page(directory)
        with replacing(options.output) as stream:
            stream.write(text.encode())
    return wrote(options.output)
