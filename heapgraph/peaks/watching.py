"""Listens to the operators of a step, and takes a snapshot at the one that is wanted."""

from typing import NamedTuple

from heapgraph._guard import Hidden
from heapgraph._snapshot import Snapshot, snapshot
from heapgraph.capture.steps import Look, OperatorSite, Trace
from heapgraph.graph.schema import Array
from heapgraph.graph.search import ids
from heapgraph.peaks.history import code_place

MAX_FAILURES = 3  # out-of-memory errors of one run that get a snapshot


class TargetOperator(NamedTuple):
    """The operator call at which to take the snapshot."""

    place: tuple[str, str, str]  # its `code_place`
    repeat: int  # how many calls from that place come before it in a run
    is_before: bool  # memory is higher before it than after, as when a compiled region frees inputs
    device: str
    levels: tuple[int, ...]  # also take a snapshot at these bytes, in case it never runs


class TimedSnapshot(NamedTuple):
    """A snapshot, and when it was taken."""

    snapshot: Snapshot
    time: int | None = None  # None: outside every operator
    is_before: bool = False
    forward: OperatorSite | None = None
    modules: Array = ids()  # the nodes of the modules that were running, innermost first


def _error_key(error: BaseException) -> tuple[int, str]:
    """Identify an error without keeping it, which would keep all that its frames hold."""
    return id(error), str(error)


class PeakListener(Hidden):
    """The `StepListener` that takes a snapshot at the target operator, or on running out."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._repeats = trace, 0
        self._target: TargetOperator | None = None
        self._due: int | None = None
        self.taken: TimedSnapshot | None = None
        self._failures: list[tuple[tuple[int, str], TimedSnapshot]] = []  # this run's, by error

    def start_run(self, target: TargetOperator | None) -> None:
        self._target, self._repeats, self._due, self._failures = target, 0, None, []

    def snapshot_at_failure(self, error: BaseException) -> TimedSnapshot | None:
        """Return the snapshot from the operator that raised `error`, if one was taken."""
        return dict(self._failures).get(_error_key(error))

    def before(self, time: int, look: Look) -> None:
        """Check if the operator about to run is the target, and snapshot if its peak is now."""
        target = self._target
        if target is not None and code_place(self._trace.sites[time]) == target.place:
            self._repeats += 1
            if self._repeats == target.repeat + 1:
                self._due = time
                if target.is_before:
                    self._target, self.taken = None, self._take_snapshot(time, look, is_before=True)

    def after(self, time: int, look: Look) -> None:
        """Take a snapshot if the target has just run, or memory has reached a fallback level."""
        if (target := self._target) is None:
            return
        level = self._trace.levels.get(target.device, 0)
        ahead = tuple(each for each in target.levels if each > level)
        if time == self._due or ahead != target.levels:
            self._target = None if time == self._due else target._replace(levels=ahead)
            self.taken = self._take_snapshot(time, look, is_before=False)

    def ran_out(self, time: int, look: Look, error: BaseException) -> None:
        """Take a snapshot in an operator that ran out of memory, for a run's first few failures."""
        if len(self._failures) < MAX_FAILURES:
            key, taken = _error_key(error), self._take_snapshot(time, look, is_before=True)
            self._failures.append((key, taken))

    def _take_snapshot(self, time: int, look: Look, *, is_before: bool) -> TimedSnapshot:
        taken, forward = look(lambda: snapshot(native=True))
        site = self._trace.sites[time]
        addresses = (site if site.modules or forward is None else forward).module_addresses()
        return TimedSnapshot(taken, time, is_before, forward, taken.graph.nodes_at(addresses))
