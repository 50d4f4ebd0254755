"""Diagnoses a job by the snapshots that there are of it, with one process in memory at a time."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from heapgraph._guard import Hidden
from heapgraph._snapshot import Snapshot
from heapgraph._source_text import add_source_text
from heapgraph._wording import counted, printable
from heapgraph.analysis.diagnosis.brief_workers import BriefWorkers
from heapgraph.analysis.diagnosis.failure import failure_problems
from heapgraph.analysis.diagnosis.over_time import judge_series
from heapgraph.analysis.diagnosis.problems import SnapshotEvidence
from heapgraph.analysis.diagnosis.verdict import ProcessFindings, diagnosis_of
from heapgraph.analysis.diagnosis.waste import waste_in
from heapgraph.analysis.paths.blind_spots import capture_notes
from heapgraph.analysis.timeline.samples import Sample
from heapgraph.analysis.timeline.trends import Series, timeline
from heapgraph.graph.atomic import PathLike
from heapgraph.results.diagnosis import Diagnosis, Extent
from heapgraph.results.timeline import MIN_SAMPLES
from heapgraph.timelines.directory import Directory, Progress, SavedProcess, of_latest_run
from heapgraph.timelines.series import series_of, series_of_snapshots

MAX_SAMPLES = 50


class Standing(NamedTuple):
    """A process's place in its job, which decides how much is asked of its evidence."""

    is_worker: bool = False  # it may be brief, so see `BriefWorkers` if it has too few snapshots
    has_watched_children: bool = False


def _judge_process(series: Series, role: Standing, device: str | None) -> ProcessFindings:
    """Find the problems and the savings of one process."""
    found = judge_series(
        series, timeline(series, device), device, has_watched_children=role.has_watched_children
    )
    if role.is_worker and len(series.samples) < MIN_SAMPLES:
        found.doubts = []
    evidence = SnapshotEvidence(series.newest(), series.sources[-1].file)
    failures = {sample.created for sample in series.samples if sample.has_failed}
    for source in [each for each in series.sources if each.created in failures][-1:]:
        found.problems += failure_problems(SnapshotEvidence(source.open(), source.file), device)
    if not role.is_worker:  # which has its parent's memory
        found.savings = waste_in(evidence, device)
    found.remarks = [*found.remarks, *capture_notes(evidence.heap)]
    add_source_text(found.problems + found.savings, evidence.heap.graph.facts)
    return found


def _diagnosis(
    processes: Iterable[tuple[Series, Standing]], device: str | None, remarks: list[str]
) -> Diagnosis:
    found, times, brief = [], list[float](), BriefWorkers(device)
    for series, role in processes:
        found.append(_judge_process(series, role, device))
        times += [sample.created for sample in series.samples]
        brief.add(series, is_worker=role.is_worker)
    extent = Extent(len(times), len(found), max(times) - min(times))
    return diagnosis_of([*found, ProcessFindings(remarks=remarks), brief.findings()], extent)


def diagnose_snapshots(sources: Iterable[PathLike | Snapshot], device: str | None) -> Diagnosis:
    """Diagnose the processes that some files or Snapshots are of."""
    if not (found := series_of_snapshots(sources)):
        raise ValueError("there is no snapshot to diagnose")
    return _diagnosis(((series, Standing()) for series in found), device, [])


class SampleHistory(Hidden):
    """The samples of this process's snapshots, which are small, where those are not kept."""

    def __init__(self) -> None:
        self._samples: list[Sample] = []

    def diagnose_with(self, newest: Snapshot) -> Diagnosis:
        """Add a snapshot, and diagnose the process by all that have been added."""
        (series,) = series_of_snapshots([newest])
        self._samples = [*self._samples[-MAX_SAMPLES:], *series.samples]
        return _diagnosis([(series._replace(samples=self._samples), Standing())], None, [])


def omissions(directory: Directory, processes: list[SavedProcess]) -> list[str]:
    """Say which of a directory's files are not those of `processes`, and why."""
    count, found = len(directory.failures), []
    if count:
        start = "A file was skipped" if count == 1 else f"{count:,} files were skipped, such as"
        found.append(f"{start}: {printable(directory.failures[0], 1000)}")
    if others := len(directory.processes) - len(processes):
        found.append(f"An earlier run, of {counted(others, 'process', 'es')}, was left out.")
    return found


def diagnose_processes(
    directory: Directory,
    processes: list[SavedProcess],
    device: str | None,
    read: Callable[[SavedProcess], Series],
) -> Diagnosis:
    """Diagnose some of a directory's processes. `read` gives the series of one."""
    parents = {id(each.parent) for each in processes if len(each.files) >= MIN_SAMPLES}
    remarks = omissions(directory, processes)
    roles = (Standing(each.is_worker, id(each) in parents) for each in processes)
    return _diagnosis(zip(map(read, processes), roles, strict=True), device, remarks)


def diagnose_directory(
    directory: Directory, device: str | None, progress: Progress, *, redacted: bool = False
) -> Diagnosis:
    """Diagnose the latest run of those whose snapshots are in a directory."""
    return diagnose_processes(
        directory,
        of_latest_run(directory.processes),
        device,
        lambda process: series_of(directory, process, progress, redacted=redacted),
    )
