"""Picks the files of a job's directory that a command is about, and says which."""

import os

from heapgraph.analysis.timeline.trends import Series, timeline
from heapgraph.cli.terminal import progress, tell
from heapgraph.diagnoses.saved import diagnose_directory
from heapgraph.results.base import details_of
from heapgraph.results.comparison import Gain
from heapgraph.results.diagnosis import Diagnosis
from heapgraph.results.timeline import MIN_SAMPLES, gain
from heapgraph.timelines.directory import (
    Directory,
    SavedProcess,
    of_latest_run,
    read_directory,
)


def open_directory(path: str) -> Directory:
    """Read a directory of snapshots, and tell the user of skipped files and uncovered programs."""
    with progress("Reading") as update:
        directory = read_directory(os.path.expanduser(path), update)
    for failure in directory.failures:
        tell(f"skipping a file: {failure}")
    if os.path.exists(log := os.path.join(directory.path, "uncovered.log")):
        tell(f"heapgraph could not start in some of the job's programs: see {log}")
    return directory


def latest_of_each_rank(processes: list[SavedProcess]) -> list[SavedProcess]:
    """Leave out each process whose rank was later started again. Workers are all kept."""
    latest: dict[int, SavedProcess] = {}
    for process in sorted(processes, key=lambda each: each.facts.created):
        if process.facts.rank >= 0 and not process.is_worker:
            latest[process.facts.rank] = process
    return [
        each for each in processes if each.is_worker or latest.get(each.facts.rank, each) is each
    ]


def diagnosis_of_directory(directory: Directory, device: str | None) -> Diagnosis:
    """Judge a directory's latest run, with progress on a terminal."""
    with progress("Reading") as update:
        return diagnose_directory(directory, device, update)


def verdict_keys(diagnosis: Diagnosis) -> dict[str, object]:
    """Return the keys that give the diagnosis in another command's JSON."""
    return {"verdict": str(diagnosis.verdict), "diagnosis": diagnosis.to_dict()}


def growth_in(series: Series, device: str | None) -> Gain | None:
    """Return the holder that is growing the fastest in a process's timeline, if any is."""
    growing = (trend for trend in timeline(series, device).growing if details_of(trend).device)
    if (worst := next(growing, None)) is None:
        return None
    seconds = worst.series[-1].time - worst.series[0].time
    return Gain(worst.name, gain(worst), seconds, len(series.samples) >= MIN_SAMPLES)


def file_to_read(path: str, device: str | None) -> tuple[str, str | None]:
    """Return the snapshot that a FILE stands for, and the TARGET of a directory's worst problem.

    A directory's is the one that shows that problem, or else the newest of its largest process.
    """
    if not os.path.isdir(os.path.expanduser(path)):
        return path, None
    directory = open_directory(path)
    largest = max(of_latest_run(directory.processes), key=lambda each: each.best_file.nbytes)
    file, target = largest.best_file.path, None
    for problem in diagnosis_of_directory(directory, device).problems[::-1]:
        name, *arguments = map(str, details_of(problem).command() or [""])
        if name == "retainers":
            file, target = arguments
    tell(f"reading {file}")
    return file, target
