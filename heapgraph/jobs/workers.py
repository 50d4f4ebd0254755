"""Keeps the files of workers that come and go from filling a directory."""

from pathlib import Path

from heapgraph._failures import explain
from heapgraph.capture.lineage import lineage_of, pid_in
from heapgraph.graph import file
from heapgraph.graph.errors import SnapshotFileError
from heapgraph.jobs.recorder import log
from heapgraph.timelines import digests

ROUTINE = ("interval", "exit", "sigterm")


def remove_ended_workers(directory: Path, root: str, keep: int) -> None:
    """Delete the files of all but the latest `keep` of a job's ended workers.

    `root` is the job's first process. A worker that saved a file for any but a routine reason
    keeps all that it has.
    """
    files: dict[str, list[Path]] = {}
    latest: dict[str, float] = {}
    for path in directory.glob(f"*{file.SUFFIX}"):
        try:
            facts = file.read_facts(path)
        except SnapshotFileError:  # it has just been deleted, or is not for this job to judge
            continue
        if (
            root in facts.lineage[1:]
            and lineage_of(pid_in(facts.lineage[0]), 1) != facts.lineage[:1]
        ):
            files.setdefault(facts.lineage[0], []).append(path)
            latest[facts.lineage[0]] = max(latest.get(facts.lineage[0], 0), facts.created)
    plain = [w for w in files if all(p.stem.rpartition("-")[2] in ROUTINE for p in files[w])]
    for worker in sorted(plain, key=latest.__getitem__)[:-keep]:
        for path in files[worker]:
            try:
                path.unlink(missing_ok=True)
                path.with_name(path.stem + digests.SUFFIX).unlink(missing_ok=True)
            except OSError as error:
                log.error("heapgraph: could not delete %s: %s", path, explain(error))
