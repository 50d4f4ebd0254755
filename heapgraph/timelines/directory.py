"""Sorts a directory's snapshots by process, and says which of them tell the most."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from heapgraph.graph import file
from heapgraph.graph.arrays import Graph, Metadata
from heapgraph.graph.errors import SnapshotFileError
from heapgraph.graph.schema import StorageColumn
from heapgraph.timelines.digests import process_key

Progress = Callable[[str], None]
LEAST_LOSS = 2**20  # bytes, by which a snapshot at exit must hold less to be passed over


class SavedFile(NamedTuple):
    path: str
    facts: Metadata
    nbytes: int  # of its objects and its storages

    @property
    def is_at_exit(self) -> bool:
        return self.path.endswith(f"-exit{file.SUFFIX}")


@dataclass
class SavedProcess:
    """The files of one process, oldest first."""

    files: list[SavedFile]
    parent: "SavedProcess | None" = field(default=None, repr=False)  # the nearest that has files

    @property
    def facts(self) -> Metadata:
        return self.files[-1].facts

    @property
    def top(self) -> "SavedProcess":
        process = self
        while process.parent is not None:
            process = process.parent
        return process

    @property
    def is_worker(self) -> bool:
        """Whether its rank, if it has one, is only inherited."""
        return self.parent is not None and self.parent.facts.rank == self.facts.rank

    @property
    def informative(self) -> SavedFile:
        """The newest, unless that is from the exit, when functions' variables were gone."""
        *earlier, last = self.files
        has_lost = earlier and last.is_at_exit and earlier[-1].nbytes - last.nbytes >= LEAST_LOSS
        return earlier[-1] if has_lost else last


class Directory(NamedTuple):
    path: str
    processes: list[SavedProcess]
    failures: list[str]  # why each other file cannot be read


def _nbytes(graph: Graph) -> int:
    objects = graph.size_of(np.s_[: graph.first_storage]).sum()
    return int(objects + graph.storages[:, StorageColumn.NBYTES].sum())


def saved_file(path: str) -> SavedFile:
    graph = file.load(path)
    return SavedFile(path, graph.facts, _nbytes(graph))


def by_process(files: Iterable[SavedFile]) -> list[SavedProcess]:
    processes: dict[str, SavedProcess] = {}
    for each in sorted(files, key=lambda each: (each.facts.created, each.path)):
        processes.setdefault(process_key(each.facts), SavedProcess([])).files.append(each)
    by_entry = {entry: each for each in processes.values() for entry in each.facts.lineage[:1]}
    for process in processes.values():
        ancestors = filter(None, map(by_entry.get, process.facts.lineage[1:]))
        process.parent = next((each for each in ancestors if each.top is not process), None)
    return list(processes.values())


def read_directory(path: str, progress: Progress = lambda _: None) -> Directory:
    """Raises SnapshotFileError if no file in it can be read."""
    names = sorted(name for name in os.listdir(path) if name.endswith(file.SUFFIX))
    if not names:
        raise SnapshotFileError(f"{path} has no {file.SUFFIX} file in it")
    files, failures = [], []
    for number, name in enumerate(names, 1):
        progress(f"Checking {number} of {len(names)}: {name}")
        try:
            files.append(saved_file(str(Path(path, name))))
        except SnapshotFileError as error:
            failures.append(str(error))
    if not files:
        raise SnapshotFileError(failures[0])
    return Directory(path, by_process(files), failures)


def of_latest_run(processes: list[SavedProcess]) -> list[SavedProcess]:
    """Those whose trees saved files at the same time as the tree that saved the newest."""
    times: dict[int, list[float]] = {}
    for process in processes:
        times.setdefault(id(process.top), []).extend(f.facts.created for f in process.files)
    start = min(max(times.values(), key=max))
    return [process for process in processes if max(times[id(process.top)]) >= start]
