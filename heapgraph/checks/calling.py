"""Calls a user's function between snapshots, for the assertions and for `diagnose()`."""

import gc
from collections.abc import Callable
from functools import cache
from types import FunctionType

from heapgraph._guard import Suspension
from heapgraph._snapshot import Snapshot, snapshot
from heapgraph.analysis.diagnosis.problems import SnapshotEvidence
from heapgraph.analysis.diagnosis.rounds import garbage_per_call
from heapgraph.analysis.timeline.samples import garbage_storages
from heapgraph.results.base import details_of
from heapgraph.results.diagnosis import Problem

MAX_COLLECTIONS = 5
GARBAGE_CALLS = 2  # that are made in a row with the collector off

Step = Callable[[], object]


def _snapshot_holding(f: Step, look: Callable[[], Snapshot]) -> Snapshot:
    """Take a snapshot by calling `look`, while this frame keeps `f` visible in it."""
    return look()


@cache
def _holding_frame(name: str) -> FunctionType:
    """Return `_snapshot_holding` under the name of an entry point, as a function of the user's.

    A snapshot hides what only heapgraph's frames hold, which may be `f` and all that it leaks. With
    globals of its own, this frame counts as the user's.
    """
    return FunctionType(_snapshot_holding.__code__.replace(co_name=name, co_qualname=name), {})


def collect_until_clean() -> None:
    """Run the garbage collector until it finds nothing: a cycle may hold another through C++."""
    for _ in range(MAX_COLLECTIONS):
        if not gc.collect():
            break


def snapshot_with(f: Step, entry_point: str) -> Snapshot:
    """Take a snapshot in which `f` is held by a frame that is named for `entry_point`."""
    taken: Snapshot = _holding_frame(entry_point)(f, snapshot)
    return taken


def garbage_left_by(
    outside: Suspension, f: Step, entry_point: str, device: str | None, min_bytes: int
) -> tuple[list[Problem], Snapshot]:
    """Find the cycles in which each call of `f` leaves at least `min_bytes` of tensors.

    It collects, and then calls `f` a few times with the collector off. Also returns a snapshot.
    """
    was_enabled, taken = gc.isenabled(), list[Snapshot]()
    collect_until_clean()
    gc.disable()
    try:
        for _ in range(2):
            for _ in range(GARBAGE_CALLS):
                outside(f)
            taken.append(snapshot_with(f, entry_point))
            heap = details_of(taken[-1]).heap
            if heap.memory.nbytes(garbage_storages(heap, device)).sum() < min_bytes:
                return [], taken[-1]
    finally:
        if was_enabled:
            gc.enable()
    earlier, later = (SnapshotEvidence(details_of(each).attribution()) for each in taken)
    return garbage_per_call(later, earlier, GARBAGE_CALLS, device, min_bytes), taken[-1]
