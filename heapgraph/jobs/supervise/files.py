"""Tells the files of one watch from others in a directory, and keeps their number within bounds."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from heapgraph.capture.lineage import pid_in
from heapgraph.graph import file
from heapgraph.graph.arrays import Metadata
from heapgraph.graph.errors import SnapshotFileError
from heapgraph.jobs.triggers.schedule import most_crowded
from heapgraph.jobs.workers import NAME
from heapgraph.system.family import lineage_of
from heapgraph.timelines.digests import process_key

ROUTINE = ("interval", "attach")  # the reasons of the files that may be deleted
MIN_FILES, MAX_FILES = 8, 12  # that are kept of a process; the fewer if they are close together
MIN_GAP_SHARE = 1 / 6  # of the time, for a file to be worth keeping between two others
NEWEST_KEPT = 3
MAX_ENDED_WORKERS = 4
AFTER_FAILURE_SECONDS = 60.0  # within which a job that fails has died of an out-of-memory error


class WatchedFile(NamedTuple):
    path: Path
    reason: str
    facts: Metadata


class WatchedFiles:
    """The snapshots that a process and those below it save from now on.

    If the watch asks for each, it adds their names to `requested`, and no other file is its own.
    """

    def __init__(self, directory: Path, requested: set[str] | None = None) -> None:
        self._directory, self._requested = directory, requested
        self._pids: set[int] = set()  # of the members, for systems that give no lineage
        self._seen = self._names()
        self._members: set[str] = set()  # as their lineages name them
        self._by_process: dict[str, list[WatchedFile]] = {}

    def _names(self) -> set[str]:
        if self._requested is not None:
            return set(self._requested)
        try:
            names = [name for name in os.listdir(self._directory) if name.endswith(file.SUFFIX)]
            return {name for name in names if not name.endswith(f"-attach{file.SUFFIX}")}
        except OSError:  # it is yet to be made, or the job has removed it
            return set()

    def add_member(self, pid: int) -> None:
        """Count a process and its descendants as the job's, even after it has lost its parent."""
        self._members.update(lineage_of(pid, 1))
        self._pids.add(pid)

    @property
    def files(self) -> list[WatchedFile]:
        return [each for files in self._by_process.values() for each in files]

    def update(self) -> None:
        """Take note of new files, and delete those that add least to the others."""
        names = self._names()
        new, self._seen = names - self._seen, self._seen | names
        for name in new:
            self._add(self._directory / name)
        if new:
            for files in self._by_process.values():
                files.sort(key=lambda each: each.facts.created)
                self._thin_out(files)
            self._remove_ended_workers()

    def _add(self, path: Path) -> None:
        """Record a new file, if it is of the job. Another may be saving to the same directory."""
        with suppress(SnapshotFileError):
            facts, name = file.read_facts(path), NAME.fullmatch(path.stem)
            is_related = not facts.lineage and not self._pids.isdisjoint((facts.pid, facts.parent))
            if name and (is_related or self._members.intersection(facts.lineage)):
                self._pids.add(facts.pid)
                self._members.update(facts.lineage[:1])
                files = self._by_process.setdefault(process_key(facts), [])
                files.append(WatchedFile(path, name["reason"], facts))

    def _delete(self, files: list[WatchedFile], unwanted: WatchedFile) -> None:
        files.remove(unwanted)
        with suppress(OSError):  # it is left out all the same
            unwanted.path.unlink()

    def _thin_out(self, files: list[WatchedFile]) -> None:
        """Keep the newest of a process's files, and others that are spread evenly over its life."""
        while len(routine := [each for each in files if each.reason in ROUTINE]) > MIN_FILES:
            times = [each.facts.created for each in routine]
            at = most_crowded(times, NEWEST_KEPT)
            is_apart = times[at + 1] - times[at - 1] >= MIN_GAP_SHARE * (times[-1] - times[0])
            if is_apart and len(routine) <= MAX_FILES:
                return
            self._delete(files, routine[at])

    def _remove_ended_workers(self) -> None:
        """Keep the files of a few ended workers: those with the most, and of those the latest."""
        ranks = {
            entry: files[-1].facts.rank
            for files in self._by_process.values()
            for entry in files[-1].facts.lineage[:1]
        }

        def is_ended_worker(files: list[WatchedFile]) -> bool:
            facts = files[-1].facts
            is_worker = facts.rank < 0 or facts.rank in map(ranks.get, facts.lineage[1:])
            is_below_job = bool(self._members.intersection(facts.lineage[1:]))
            if not (is_worker and is_below_job and all(each.reason in ROUTINE for each in files)):
                return False
            return lineage_of(pid_in(facts.lineage[0]), 1) != facts.lineage[:1]

        ended = [item for item in self._by_process.items() if is_ended_worker(item[1])]
        ended.sort(key=lambda item: (len(item[1]), item[1][-1].facts.created))
        # Those that ran side by side are all kept, since only one of them may have leaked.
        kept = [files for _, files in ended[-MAX_ENDED_WORKERS:]]
        for key, files in ended[:-MAX_ENDED_WORKERS]:
            if not any(_overlap(files, other) for other in kept):
                for each in list(files):
                    self._delete(files, each)
                del self._by_process[key]

    def end_at_failures(self) -> None:
        """Delete what was saved while a process died of lack of memory, to leave that last."""
        for files in self._by_process.values():
            failed_at = max((e.facts.created for e in files if e.reason == "oom"), default=0.0)
            if files[-1].facts.created - failed_at < AFTER_FAILURE_SECONDS:
                for each in [each for each in files if each.facts.created > failed_at]:
                    if each.reason in ROUTINE:
                        self._delete(files, each)


def _overlap(first: list[WatchedFile], second: list[WatchedFile]) -> bool:
    """Return whether two processes saved their files during the same time."""
    start = max(first[0].facts.created, second[0].facts.created)
    return start <= min(first[-1].facts.created, second[-1].facts.created)
