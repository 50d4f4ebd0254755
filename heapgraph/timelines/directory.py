"""Groups a directory's snapshots by process, and picks the ones worth reading."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from heapgraph.analysis.timeline.samples import Sample
from heapgraph.graph import file
from heapgraph.graph.arrays import Metadata
from heapgraph.graph.errors import SnapshotFileError
from heapgraph.graph.schema import StorageColumn
from heapgraph.timelines.digests import process_key

Progress = Callable[[str], None]
MIN_LOSS_BYTES = 2**20  # by which a snapshot at exit must hold less to be passed over


class SavedFile(NamedTuple):
    path: str
    facts: Metadata
    nbytes: int  # of its objects and its storages


def is_exit_snapshot(path: str) -> bool:
    return path.endswith(f"-exit{file.SUFFIX}")


@dataclass
class SavedProcess:
    """The files of one process, oldest first."""

    files: list[SavedFile]
    parent: "SavedProcess | None" = field(default=None, repr=False)  # the nearest that has files

    @property
    def facts(self) -> Metadata:
        """The metadata of the process's newest snapshot."""
        return self.files[-1].facts

    @property
    def root(self) -> "SavedProcess":
        """The most distant ancestor that has files, or else this process."""
        process = self
        while process.parent is not None:
            process = process.parent
        return process

    @property
    def is_worker(self) -> bool:
        """Whether the process has the same rank as its parent, and so has only inherited it."""
        return self.parent is not None and self.parent.facts.rank == self.facts.rank

    @property
    def best_file(self) -> SavedFile:
        """The newest file; or the one before, if the newest is from the exit and holds less."""
        *earlier, last = self.files
        has_lost = earlier and earlier[-1].nbytes - last.nbytes >= MIN_LOSS_BYTES
        return earlier[-1] if has_lost and is_exit_snapshot(last.path) else last


class Directory(NamedTuple):
    path: str
    processes: list[SavedProcess]
    failures: list[str]  # why each other file cannot be read
    samples: dict[tuple[str, bool], Sample]  # that have been read, by file and whether redacted


def read_file_summary(path: str) -> SavedFile:
    graph = file.load(path)
    objects = graph.size_of(np.s_[: graph.first_storage]).sum()
    storages = graph.storages[:, StorageColumn.NBYTES].sum()
    return SavedFile(path, graph.facts, int(objects + storages))


def group_by_process(files: Iterable[SavedFile]) -> list[SavedProcess]:
    """Group snapshot files by the process that saved them, and link each process to its parent."""
    processes: dict[str, SavedProcess] = {}
    for each in sorted(files, key=lambda each: (each.facts.created, each.path)):
        processes.setdefault(process_key(each.facts), SavedProcess([])).files.append(each)
    by_entry = {entry: each for each in processes.values() for entry in each.facts.lineage[:1]}
    for process in processes.values():
        ancestors = filter(None, map(by_entry.get, process.facts.lineage[1:]))
        process.parent = next((each for each in ancestors if each.root is not process), None)
    return list(processes.values())


def read_directory(path: str, progress: Progress = lambda _: None) -> Directory:
    """Group a directory's snapshots by process. Raise SnapshotFileError if none can be read."""
    names = sorted(name for name in os.listdir(path) if name.endswith(file.SUFFIX))
    if not names:
        raise SnapshotFileError(f"{path} has no {file.SUFFIX} file in it")
    files, failures = [], []
    for number, name in enumerate(names, 1):
        progress(f"Checking {number} of {len(names)}: {name}")
        try:
            files.append(read_file_summary(str(Path(path, name))))
        except SnapshotFileError as error:
            failures.append(str(error))
    if not files:
        raise SnapshotFileError(failures[0])
    return Directory(path, group_by_process(files), failures, {})


def of_latest_run(processes: list[SavedProcess]) -> list[SavedProcess]:
    """Keep the processes whose process trees overlap in time with the tree that saved last.

    Ranks save one after another, so the other ranks of that run need not overlap with it.
    """
    times: dict[int, list[float]] = {}
    for process in processes:
        times.setdefault(id(process.root), []).extend(f.facts.created for f in process.files)
    start = min(max(times.values(), key=max))
    roots = {id(process.root): process.root for process in processes}
    latest = [root for key, root in roots.items() if max(times[key]) >= start]
    earlier = [root for key, root in roots.items() if max(times[key]) < start]
    kept = {id(root) for root in [*latest, *_other_ranks(latest, earlier)]}
    return [process for process in processes if id(process.root) in kept]


def _other_ranks(latest: list[SavedProcess], earlier: list[SavedProcess]) -> list[SavedProcess]:
    """Pick those of the `earlier` processes that have the ranks which the latest run lacks.

    A rank that comes twice belongs to an earlier run, and so do its siblings.
    """
    ranks = {each.facts.rank for each in latest}
    if max(ranks) < 0:
        return []
    others, old_parents = [], set[str]()
    for process in sorted(earlier, key=lambda each: -each.facts.created):
        if process.facts.rank in ranks:
            old_parents.update(process.facts.lineage[1:2])
        elif process.facts.rank >= 0:
            ranks.add(process.facts.rank)
            others.append(process)
    return [each for each in others if old_parents.isdisjoint(each.facts.lineage[1:2])]
