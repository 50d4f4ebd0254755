"""Picks the files of a job's directory that a command is about, and says which."""

import os

from heapgraph.analysis.timeline import query
from heapgraph.cli.terminal import progress, tell
from heapgraph.cli.values import InputError
from heapgraph.render.phrases import process_title
from heapgraph.results.base import Lazy, details_of
from heapgraph.results.comparison import Growth
from heapgraph.results.timeline import FEWEST_SAMPLES, Shape, gain
from heapgraph.timelines.directory import (
    Directory,
    Progress,
    SavedProcess,
    of_latest_run,
    read_directory,
)
from heapgraph.timelines.series import series_of

MOST_FILES = 5  # of each process, that are read to see whether it grew
LEAST_GROWTH = 2**20


def open_directory(path: str) -> Directory:
    with progress("Reading") as update:
        directory = read_directory(os.path.expanduser(path), update)
    for failure in directory.failures:
        tell(f"skipping a file: {failure}")
    if os.path.exists(log := os.path.join(directory.path, "uncovered.log")):
        tell(f"heapgraph could not start in some of the job's programs: see {log}")
    return directory


def latest_of_each_rank(processes: list[SavedProcess]) -> list[SavedProcess]:
    """A rank that was started again replaces its earlier process."""
    latest: dict[int, SavedProcess] = {}
    for process in sorted(processes, key=lambda each: each.facts.created):
        if process.facts.rank >= 0 and not process.is_worker:
            latest[process.facts.rank] = process
    return [
        each for each in processes if each.is_worker or latest.get(each.facts.rank, each) is each
    ]


def growth_of(
    directory: Directory, process: SavedProcess, update: Progress, device: str | None
) -> Growth | None:
    if len(process.files) < 2:
        return None
    return growth_in(series_of(directory.path, process, update, MOST_FILES), device)


def growth_in(series: query.Series, device: str | None) -> Growth | None:
    """The holder that has gained the most and not given it back; one that still grows first."""
    trends = details_of(query.timeline(series, device)).holders
    trends = [trend for trend in trends if not details_of(trend).is_temporary]
    trends = [
        t for t in trends if gain(t) >= LEAST_GROWTH and details_of(t).shape != Shape.SAWTOOTH
    ]
    if not trends:
        return None
    worst = max(trends, key=lambda trend: (trend.bytes_per_second > 0, gain(trend)))
    seconds, is_steady = worst.series[-1].time - worst.series[0].time, worst.bytes_per_second > 0
    is_steady &= len(series.samples) >= FEWEST_SAMPLES
    command = Lazy(lambda: query.command_for(series, worst))
    return Growth(worst.name, gain(worst), seconds, is_steady, command)


def ends_of_run(path: str, device: str | None) -> tuple[str, str]:
    """For `diff`: the first and the most telling file of the process that grew the most."""
    if not os.path.isdir(os.path.expanduser(path)):
        raise InputError("give two snapshots, OLD and NEW, or the directory of a job")
    directory = open_directory(path)
    processes = [process for process in directory.processes if len(process.files) > 1]
    if not processes:
        raise InputError(f"{path} has no two snapshots of one process")
    processes = of_latest_run(processes)
    with progress("Reading") as update:

        def weight(process: SavedProcess) -> tuple[bool, int]:
            growth = growth_of(directory, process, update, device) if processes[1:] else None
            return (growth.is_steady, growth.nbytes) if growth else (False, 0)

        process = max(processes, key=weight)
    old, new = process.files[0], process.informative
    new = process.files[-1] if new is old else new
    facts = process.facts
    title = process_title(facts.name, facts.pid, facts.rank if facts.rank >= 0 else None)
    choice = f", which grew the most of {len(processes)} processes" * (len(processes) > 1)
    tell(f"comparing {new.path} with {old.path} ({title}{choice})")
    return old.path, new.path
