"""`timeline()`: reads the snapshots of a process, with one file in memory at a time."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from heapgraph._guard import guarded
from heapgraph._snapshot import Snapshot, opened
from heapgraph._wording import counted, printable
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.timeline import trends
from heapgraph.analysis.timeline.samples import Sample, sample_of
from heapgraph.analysis.timeline.trends import Series, Source
from heapgraph.graph.arrays import Metadata
from heapgraph.graph.atomic import PathLike
from heapgraph.results.base import Lazy, details_of
from heapgraph.results.timeline import Timeline
from heapgraph.timelines import digests
from heapgraph.timelines.directory import (
    Directory,
    Progress,
    SavedProcess,
    is_exit_snapshot,
    of_latest_run,
    read_directory,
)

EXIT_LEFT_OUT = "The snapshot from the exit is left out, since functions' variables were gone."
DIGESTS_LEFT_OUT = "The digests of deleted snapshots are left out, since they cannot be redacted."


class NoSeries(ValueError):
    """The snapshots are too few, or of several processes."""


def _load_attribution(source: str | Snapshot, *, redacted: bool = False) -> Attribution:
    snapshot = source if isinstance(source, Snapshot) else opened(source, redact=redacted)
    return details_of(snapshot).attribution()


def _make_series(
    facts: Metadata,
    sources: dict[float, str | Snapshot],
    samples: list[Sample],
    notes: list[str],
    *,
    redacted: bool = False,
) -> Series:
    """Build a `Series` from `sources`, by their times. Any further samples are from digests."""
    ordered = [
        Source(
            time,
            each if isinstance(each, str) else None,
            partial(_load_attribution, each, redacted=redacted),
        )
        for time, each in sorted(sources.items(), key=lambda item: item[0])
    ]
    files = [each.file for each in ordered if each.file is not None]
    return Series(
        name=facts.name,
        pid=facts.pid,
        rank=facts.rank if facts.rank >= 0 else None,
        samples=sorted(samples, key=lambda sample: sample.created),
        digests=max(len(samples) - len(sources), 0),
        files=files if len(files) == len(sources) else [],
        newest=Lazy(ordered[-1].open),
        notes=notes + [printable(note, 1000) for note in facts.notes],
        sources=ordered,
    )


def _read_digests(directory: str, process: SavedProcess, failures: list[str]) -> list[Sample]:
    key = digests.process_key(process.facts)
    paths = Path(directory).glob(f"*-{process.facts.pid}-*{digests.SUFFIX}")
    return [sample for path in sorted(paths) for sample in digests.read(path, key, failures)]


def series_of(
    directory: Directory,
    process: SavedProcess,
    progress: Progress,
    *,
    redacted: bool = False,
) -> Series:
    """Read a process's snapshots and digests as a `Series`."""
    failures: list[str] = []
    stored, files = _read_digests(directory.path, process, failures), process.files
    notes = [printable(failure, 1000) for failure in failures]
    if redacted and stored and not process.facts.redacted:
        stored, notes = [], [*notes, DIGESTS_LEFT_OUT]
    if is_exit_snapshot(files[-1].path) and len(files) > 1 and len(files) + len(stored) > 2:
        files, notes = files[:-1], [*notes, EXIT_LEFT_OUT]
    samples = {each.created: each for each in stored if each.created <= files[-1].facts.created}
    for number, each in enumerate(files, 1):
        progress(f"Reading {number} of {len(files)}: {each.path}")
        if (key := (each.path, redacted)) not in directory.samples:
            directory.samples[key] = sample_of(_load_attribution(each.path, redacted=redacted))
        samples[each.facts.created] = directory.samples[key]
    sources: dict[float, str | Snapshot] = {each.facts.created: each.path for each in files}
    series = _make_series(files[-1].facts, sources, [*samples.values()], notes, redacted=redacted)
    return series._replace(has_saved_children=any(e.parent is process for e in directory.processes))


def has_series(directory: str, process: SavedProcess) -> bool:
    """Return whether a process has more than one snapshot, counting the digests of deleted ones."""
    return bool(process.files[1:] or _read_digests(directory, process, []))


def _processes_with_series(directory: Directory, pid: int | None) -> list[SavedProcess]:
    """Return the latest run's processes that have several snapshots, or the one with `pid`."""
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
    """Build a timeline for each process of a directory's latest run, the fastest growing first."""
    found = [
        trends.timeline(series_of(directory, process, progress), device)
        for process in _processes_with_series(directory, pid)
    ]
    return sorted(found, key=lambda each: -trends.own_rate(each))


def _timeline_of_directory(path: str) -> Timeline:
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


def series_of_snapshots(sources: Iterable[PathLike | Snapshot]) -> list[Series]:
    """Read files or Snapshots, one at a time, as a series for each process that they are of."""
    read: dict[str, list[tuple[Sample, Metadata, str | Snapshot]]] = {}
    for each in sources:
        if not isinstance(each, str | os.PathLike | Snapshot):
            raise TypeError(f"expected paths or Snapshots, not a {type(each).__name__}")
        source = each if isinstance(each, Snapshot) else os.fspath(each)
        attribution = _load_attribution(source)
        facts = attribution.heap.graph.facts
        entry = sample_of(attribution), facts, source
        read.setdefault(digests.process_key(facts), []).append(entry)
        del attribution
    found = []
    for entries in read.values():
        samples = {sample.created: sample for sample, _, _ in entries}
        newest = max((facts for _, facts, _ in entries), key=lambda facts: facts.created)
        by_time = {sample.created: source for sample, _, source in entries}
        found.append(_make_series(newest, by_time, [*samples.values()], []))
    return found


def _timeline_of_snapshots(sources: Iterable[PathLike | Snapshot]) -> Timeline:
    found = series_of_snapshots(sources)
    if len(found) > 1:
        pids = f"{found[0].pid} and {found[1].pid}"
        raise NoSeries(f"the snapshots are of different processes ({pids})")
    if (count := sum(len(each.samples) for each in found)) < 2:
        raise NoSeries(f"a timeline needs two snapshots or more, not {count}")
    return trends.timeline(found[0])


@guarded
def timeline(source: PathLike | Iterable[PathLike | Snapshot]) -> Timeline:
    """Follow each holder, and each part of resident memory, through a process's snapshots.

    `source` is a directory, or the paths or the Snapshots of one process, in any order.
    """
    if isinstance(source, Snapshot):
        source = [source]
    if not isinstance(source, str | os.PathLike):
        found = _timeline_of_snapshots(source)
    elif os.path.isdir(path := os.path.expanduser(source)):
        found = _timeline_of_directory(path)
    else:
        found = _timeline_of_snapshots([path])
    details_of(found).command()  # a running job may delete the newest file before it is wanted
    return found
