"""`timeline()`: reads the snapshots of a process, with one file in memory at a time."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from heapgraph._guard import guarded
from heapgraph._snapshot import Snapshot, opened
from heapgraph._wording import counted, printable
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.timeline import query
from heapgraph.analysis.timeline.query import Series
from heapgraph.analysis.timeline.samples import Sample, sample_of
from heapgraph.graph.arrays import Metadata
from heapgraph.graph.atomic import PathLike
from heapgraph.results.base import Lazy, details_of
from heapgraph.results.timeline import Timeline
from heapgraph.timelines import digests
from heapgraph.timelines.directory import (
    Directory,
    Progress,
    SavedProcess,
    of_latest_run,
    read_directory,
)

EXIT_LEFT_OUT = "The snapshot from the exit is left out, since functions' variables were gone."
DIGESTS_LEFT_OUT = "The digests of deleted snapshots are left out, since they cannot be redacted."


class NoSeries(ValueError):
    """The snapshots are too few, or of several processes."""


def _attribution(source: str | Snapshot, *, redacted: bool = False) -> Attribution:
    snapshot = source if isinstance(source, Snapshot) else opened(source, redact=redacted)
    return details_of(snapshot).attribution()


def _series(
    facts: Metadata, sources: list[str | Snapshot], samples: list[Sample], notes: list[str]
) -> Series:
    """`sources` are in order. The samples beyond those are from digests."""
    files = [each for each in sources if isinstance(each, str)]
    rank, newest = facts.rank if facts.rank >= 0 else None, sources[-1]
    return Series(
        name=facts.name,
        pid=facts.pid,
        rank=rank,
        samples=sorted(samples, key=lambda sample: sample.created),
        digests=len(samples) - len(sources),
        files=files if len(files) == len(sources) else [],
        newest=Lazy(lambda: _attribution(newest)),
        notes=notes + [printable(note, 1000) for note in facts.notes],
    )


def _digested(directory: str, process: SavedProcess, failures: list[str]) -> list[Sample]:
    key, paths = (
        digests.process_key(process.facts),
        Path(directory).glob(f"*-{process.facts.pid}-*{digests.SUFFIX}"),
    )
    return [sample for path in sorted(paths) for sample in digests.read(path, key, failures)]


def series_of(
    directory: str,
    process: SavedProcess,
    progress: Progress,
    most_files: int | None = None,
    *,
    redacted: bool = False,
) -> Series:
    """Of one of a directory's processes. With `most_files`, some in the middle are not read."""
    failures: list[str] = []
    stored, files = _digested(directory, process, failures), process.files
    notes = [printable(failure, 1000) for failure in failures]
    if redacted and stored and not process.facts.redacted:
        stored, notes = [], [*notes, DIGESTS_LEFT_OUT]
    if files[-1].is_at_exit and len(files) > 1 and len(files) + len(stored) > 2:
        files, notes = files[:-1], [*notes, EXIT_LEFT_OUT]
    if most_files and len(files) > most_files:
        files = [files[at * (len(files) - 1) // (most_files - 1)] for at in range(most_files)]
    samples = {each.created: each for each in stored if each.created <= files[-1].facts.created}
    for number, each in enumerate(files, 1):
        progress(f"Reading {number} of {len(files)}: {each.path}")
        samples[each.facts.created] = sample_of(_attribution(each.path, redacted=redacted))
    series = _series(files[-1].facts, [each.path for each in files], [*samples.values()], notes)
    return series._replace(digests=max(series.digests, 0))


def has_series(directory: str, process: SavedProcess) -> bool:
    return bool(process.files[1:] or _digested(directory, process, []))


def with_series(directory: Directory, pid: int | None) -> list[SavedProcess]:
    """The latest run's processes that have several snapshots, or the one with a pid."""
    chosen = [each for each in directory.processes if pid in (None, each.facts.pid)]
    if not chosen:
        raise NoSeries(f"{directory.path} has no snapshot of process {pid}")
    chosen = [each for each in chosen if has_series(directory.path, each)]
    if not chosen:
        raise NoSeries(
            f"{directory.path} has no two snapshots of one process; save some with "
            "`heapgraph run --interval`, or attach twice"
        )
    return of_latest_run(chosen)


def timelines_in(
    directory: Directory, progress: Progress, device: str | None = None, pid: int | None = None
) -> list[Timeline]:
    """One for each process of the latest run, the fastest growing first."""
    found = [
        query.timeline(series_of(directory.path, process, progress), device)
        for process in with_series(directory, pid)
    ]
    return sorted(found, key=lambda each: -query.own_rate(each))


def _of_directory(path: str) -> Timeline:
    directory = read_directory(path)
    first, *_ = timelines_in(directory, lambda _: None)
    notes = [f"A file was skipped: {printable(why, 1000)}" for why in directory.failures]
    if others := len(directory.processes) - 1:
        notes.append(
            f"The directory has snapshots of {counted(others, 'more process', 'es')}. This is the "
            "fastest growing one of the latest run."
        )
    details = details_of(first)
    return replace(first, _details_=replace(details, notes=details.notes + notes))


def _of_sources(sources: Iterable[PathLike | Snapshot]) -> Timeline:
    read: list[tuple[Sample, Metadata, str | Snapshot]] = []
    for each in sources:
        if not isinstance(each, str | os.PathLike | Snapshot):
            raise TypeError(f"timeline() takes paths or Snapshots, not a {type(each).__name__}")
        source = each if isinstance(each, Snapshot) else os.fspath(each)
        attribution = _attribution(source)
        facts = attribution.heap.graph.facts
        if read and digests.process_key(facts) != digests.process_key(read[0][1]):
            pids = f"{read[0][1].pid} and {facts.pid}"
            raise NoSeries(f"the snapshots are of different processes ({pids})")
        read.append((sample_of(attribution), facts, source))
        del attribution
    if len(read) < 2:
        raise NoSeries(f"a timeline needs two snapshots or more, not {len(read)}")
    read.sort(key=lambda item: item[0].created)
    return query.timeline(_series(read[-1][1], [r[2] for r in read], [r[0] for r in read], []))


@guarded
def timeline(source: PathLike | Iterable[PathLike | Snapshot]) -> Timeline:
    """Follow each holder, and each part of resident memory, through a process's snapshots.

    `source` is a directory, or the paths or the Snapshots of one process, in any order.
    """
    if isinstance(source, Snapshot):
        source = [source]
    if not isinstance(source, str | os.PathLike):
        found = _of_sources(source)
    elif os.path.isdir(path := os.path.expanduser(source)):
        found = _of_directory(path)
    else:
        found = _of_sources([path])
    details_of(found).command()  # a running job may delete the newest file before it is wanted
    return found
