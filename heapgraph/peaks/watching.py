"""Listens to the operators of a step, and takes a snapshot at the one that is wanted."""

from typing import NamedTuple

from heapgraph._guard import Hidden
from heapgraph._snapshot import Snapshot, snapshot
from heapgraph.capture.steps import Look, Site, Trace
from heapgraph.graph.schema import Array
from heapgraph.graph.search import ids
from heapgraph.peaks.history import code_place

MOST_FAILURES = 3  # of a run, that get a snapshot


class Target(NamedTuple):
    """The operator at which to look."""

    place: tuple[str, str, str]  # its `code_place`
    repeat: int  # how many calls from that place come before it in a run
    is_before: bool  # its inputs take more than its results, as when a region frees them
    device: str
    levels: tuple[int, ...]  # in case it never comes: look on reaching each of these, too


class Sighting(NamedTuple):
    """A snapshot, and when it was taken."""

    snapshot: Snapshot
    time: int | None = None  # None: outside every operator
    is_before: bool = False
    forward: Site | None = None
    modules: Array = ids()  # the nodes of those that were running, innermost first


def _identity(error: BaseException) -> tuple[int, str]:
    """Keeping the error itself would keep all that its frames have."""
    return id(error), str(error)


class Watcher(Hidden):
    """The `StepListener` of `peak()`."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._repeats = trace, 0
        self._target: Target | None = None
        self._due: int | None = None
        self.sighting: Sighting | None = None
        self._failures: list[
            tuple[tuple[int, str], Sighting]
        ] = []  # of this run, with their errors

    def start_run(self, target: Target | None) -> None:
        self._target, self._repeats, self._due, self._failures = target, 0, None, []

    def failure_with(self, error: BaseException) -> Sighting | None:
        """The snapshot in the operator that raised this, unless the step had caught many before."""
        return dict(self._failures).get(_identity(error))

    def before(self, time: int, look: Look) -> None:
        target = self._target
        if target is not None and code_place(self._trace.sites[time]) == target.place:
            self._repeats += 1
            if self._repeats == target.repeat + 1:
                self._due = time
                if target.is_before:
                    self._target, self.sighting = None, self._take(time, look, is_before=True)

    def after(self, time: int, look: Look) -> None:
        if (target := self._target) is None:
            return
        level = self._trace.levels.get(target.device, 0)
        ahead = tuple(each for each in target.levels if each > level)
        if time == self._due or ahead != target.levels:
            self._target = None if time == self._due else target._replace(levels=ahead)
            self.sighting = self._take(time, look, is_before=False)

    def ran_out(self, time: int, look: Look, error: BaseException) -> None:
        if len(self._failures) < MOST_FAILURES:
            self._failures.append((_identity(error), self._take(time, look, is_before=True)))

    def _take(self, time: int, look: Look, *, is_before: bool) -> Sighting:
        taken, forward = look(lambda: snapshot(native=True))
        site = self._trace.sites[time]
        addresses = (site if site.modules or forward is None else forward).module_addresses()
        return Sighting(taken, time, is_before, forward, taken.graph.nodes_at(addresses))
