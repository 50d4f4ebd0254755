"""Snapshots every rank of a torch.distributed job, and compares them."""

import os
from dataclasses import replace

from heapgraph._failures import must_raise
from heapgraph._guard import guarded
from heapgraph._snapshot import Snapshot, snapshot
from heapgraph.adapters.registry import process_group
from heapgraph.analysis.overview.comparison import compare, digest
from heapgraph.graph import file, packing
from heapgraph.graph.atomic import PathLike
from heapgraph.jobs.recorder import SnapshotSaver, describe_failure
from heapgraph.results.base import details_of
from heapgraph.results.comparison import Comparison, Digest
from heapgraph.system.monitor import log_error

__all__ = ["snapshot_all"]


def _save_and_digest(directory: PathLike, rank: int, redact: bool) -> Digest:
    """Save this rank's snapshot, and return its summary or the reason why that failed.

    It raises only what the user's code raises, since the other ranks are waiting for this one.
    """
    result = Digest(rank, os.getpid())
    try:
        graph = snapshot(redact=redact).graph
        taken = Snapshot(replace(graph, facts=replace(graph.facts, rank=rank)))
        result = digest(details_of(taken).attribution(), None)
        path = SnapshotSaver(directory).new_path("all", rank)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        file.save(taken.graph, path, level=packing.QUICK, private=True)
    except Exception as error:
        if must_raise(error):
            raise
        why = f"could not save a snapshot in {directory}: {describe_failure(error)}"
        log_error(f"rank {rank} {why}")
        return replace(result, error=why.partition("\n")[0])
    return replace(result, file=path)


@guarded
def snapshot_all(
    directory: PathLike, *, group: object = None, redact: bool = False
) -> Comparison | None:
    """Save each rank's snapshot into `directory`, and compare them on rank 0.

    This is a collective: every rank of the group must call it. Rank 0 gets a result that prints
    the holders and the outliers, and the others get None. A rank that cannot save still takes
    part, and the result says what went wrong.
    """
    members = process_group(group)
    digests = members.gather(_save_and_digest(directory, members.rank, redact))
    return None if digests is None else compare(digests)
