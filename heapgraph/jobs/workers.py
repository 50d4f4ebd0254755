"""Keeps the files of workers that come and go from filling a directory."""

import re
from collections.abc import Iterator
from pathlib import Path

from heapgraph._failures import explain
from heapgraph.capture.lineage import pid_in
from heapgraph.graph import file
from heapgraph.graph.arrays import Metadata
from heapgraph.graph.errors import SnapshotFileError
from heapgraph.system.family import lineage_of
from heapgraph.timelines import digests

NAME = re.compile(r".*-(?P<pid>\d+)-\d{8}T\d{6}Z-\d{3,}-(?P<reason>[a-z]+)")  # without the suffix
ROUTINE, ABOVE = {"interval", "exit"}, "above"


def _jobs_files(directory: Path, root: str) -> Iterator[tuple[Path, str, Metadata]]:
    """Yield each snapshot file that a job's processes saved, with its reason and metadata."""
    for path in directory.glob(f"*{file.SUFFIX}"):
        if name := NAME.fullmatch(path.stem):
            try:
                facts = file.read_facts(path)
            except SnapshotFileError:  # it has just been deleted, or is not for this job to judge
                continue
            if root in facts.lineage and int(name["pid"]) == facts.pid:
                yield path, name["reason"], facts


def remove_ended_workers(directory: Path, root: str, keep: int) -> list[str]:
    """Delete the files of all but the latest `keep` of a job's ended workers. Returns errors.

    `root` is the job's first process. Workers that passed `--above` are counted apart, so that
    others do not push them out. A rank keeps its files, and so does a worker that saved one at an
    error or a signal.
    """
    found = sorted(_jobs_files(directory, root), key=lambda item: item[2].created)
    latest = {facts.lineage[0]: facts for _, _, facts in found}
    above = {facts.lineage[0] for _, reason, facts in found if reason == ABOVE}
    special = {facts.lineage[0] for _, reason, facts in found if reason not in {*ROUTINE, ABOVE}}

    def is_ended_worker(process: str) -> bool:
        facts = latest[process]
        ranks_above = {latest[each].rank for each in facts.lineage[1:] if each in latest}
        is_worker = process != root and (facts.rank < 0 or facts.rank in ranks_above)
        return is_worker and process not in special and lineage_of(pid_in(process), 1) != [process]

    ended = sorted(filter(is_ended_worker, latest), key=lambda process: latest[process].created)
    unwanted = [process for process in ended if process in above][:-keep]
    unwanted += [process for process in ended if process not in above][:-keep]
    problems = []
    for path, _, facts in found:
        if facts.lineage[0] in unwanted:
            try:
                path.unlink(missing_ok=True)
                path.with_name(path.stem + digests.SUFFIX).unlink(missing_ok=True)
            except OSError as error:
                problems.append(f"could not delete {path}: {explain(error)}")
    return problems
