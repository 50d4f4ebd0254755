"""The memory of one device over the runs of a step, and what it would be with earlier frees."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from heapgraph._guard import Hidden
from heapgraph._wording import printable
from heapgraph.capture.python.roots import is_users_file
from heapgraph.capture.steps import NEVER, MemoryStep, OperatorSite, StackEntry, Trace
from heapgraph.graph.schema import Array, Phase
from heapgraph.graph.sets import is_among


class MemoryLevel(NamedTuple):
    """The bytes in use during one operator. Time is counted in operators."""

    time: int
    level: int


def code_place(site: OperatorSite) -> tuple[str, str, str]:
    """Return a key that is equal for the calls of an operator from one stack, in any run."""
    return site.operator, site.stack.text, site.phase


def users_call(site: OperatorSite, function: str = "") -> StackEntry | None:
    """Return the innermost user frame in a site's stack, preferring one of `function`."""
    users = [call for call in site.stack.calls if is_users_file(call.file)]
    named = [call for call in users if call.function.rpartition(".")[2] == function]
    return next(iter(named + users), None)


class StepHistory(Hidden):
    """The memory levels of one device, and its storages' lifetimes, over all runs of a step.

    A *lifetime* is a position in the arrays that copy the fields of `StorageLifetime`. Those that
    start at one place in the code are a *family*, and are assumed to be used alike in every run.
    """

    def __init__(self, trace: Trace, device: str, starts: list[int]) -> None:
        """Index a trace. `starts` has the time at which each run started."""
        self.sites, self.bounds = list(trace.sites), [*starts, len(trace.sites)]
        lifetimes = [each for each in trace.lives if each.device == device]

        def column(name: str) -> Array:
            return np.array([getattr(lifetime, name) for lifetime in lifetimes], np.int64)

        self.keys, self.nbytes = column("key"), column("nbytes")
        self.born, self.died = column("born"), column("died")
        self.last_used, self.last_named = column("last_used"), column("last_named")
        places = [(code_place(self.sites[e.born]), e.position, e.is_made) for e in lifetimes]
        numbers: dict[object, int] = {}
        self.family = np.array([numbers.setdefault(p, len(numbers)) for p in places], np.int64)

        # A storage that no operator made predates the step, unless some of its family get freed.
        is_passing = is_among(self.family, self.family[self.died != NEVER])
        is_older = (column("is_made") == 0) & ~is_passing
        steps = np.array(sorted(trace.steps.get(device, ())), np.int64)
        self.times, *levels = steps.reshape(-1, len(MemoryStep._fields)).T
        seen = np.bincount(self.born[is_older], self.nbytes[is_older], len(self.sites))
        unseen = (seen.sum() - np.cumsum(seen)).astype(np.int64)
        self.before, self.after, self.highest = np.array(levels) + unseen[self.times]
        self.final_level = trace.levels.get(device, 0)
        self.born = np.where(is_older, -1, self.born)

    def _steps_of_run(self, run: int) -> slice:
        return slice(*np.searchsorted(self.times, self.bounds[run : run + 2]).tolist())

    def step_at(self, time: int) -> int:
        """Return the position in `times` of the last operator up to `time` that used the device."""
        return max(int(np.searchsorted(self.times, time, side="right")) - 1, 0)

    def peak_of_run(self, run: int) -> MemoryLevel | None:
        """Return when a run's memory was highest, and its level; None if the device was unused."""
        steps, levels = self._steps_of_run(run), self.highest
        if steps.start == steps.stop:
            return None
        at = steps.start + int(levels[steps].argmax())
        return MemoryLevel(int(self.times[at]), int(levels[at]))

    def operator_at(self, time: int) -> str:
        """Return the name and phase of the operator that ran at `time`, for display."""
        return printable(f"{self.sites[time].operator_name} ({self.sites[time].phase})")

    def places_of(self, run: int) -> list[tuple[str, str, str]]:
        """Return the `code_place` of each operator of a run, in order."""
        return list(map(code_place, self.sites[self.bounds[run] : self.bounds[run + 1]]))

    def carried_over(self) -> Array:
        """Return a mask of the lifetimes whose family is made in one run and used in the next."""
        start = self.bounds[-2]
        return is_among(self.family, self.family[(self.born < start) & (self.last_used >= start)])

    def earliest_drops(
        self, lifetimes: Array, function: str, through: StackEntry | None
    ) -> dict[int, int]:
        """Return when each lifetime would end, if dropped after the last line that uses it.

        That is a line of `function`, if that was running. `through` may name a later line.
        """
        drops, end = {}, 0
        for lifetime in lifetimes[np.argsort(self.last_named[lifetimes])].tolist():
            if (last := int(self.last_named[lifetime])) >= end:
                end = self._end_of_line(last, function, through)
            drops[lifetime] = max(end, int(self.last_used[lifetime]) + 1)
        return drops

    def _end_of_line(self, start: int, function: str, through: StackEntry | None) -> int:
        """Return the time of the first operator after the line of code that ran at `start`.

        A backward pass counts as a line of its own, since it may run on another thread.
        """
        site, end = self.sites[start], self.bounds[bisect_right(self.bounds, start)]
        call, is_backward = users_call(site, function), site.phase == Phase.BACKWARD
        depth = 0 if call is None else site.stack.calls[::-1].index(call)
        if call is None or is_backward:
            lines = set()
        else:
            last = through.line if through and through.function == call.function else call.line
            lines = {(call.function, line) for line in range(call.line, max(call.line, last) + 1)}
        for time in range(start + 1, end):
            later = self.sites[time]
            calls = later.stack.calls[::-1][depth : depth + 1]
            is_same = not lines or any((each.function, each.line) in lines for each in calls)
            if not is_same or (later.phase == Phase.BACKWARD) != is_backward:
                return time
        return end

    def peak_with_drops(self, drops: Iterable[tuple[int, int]], unused: int) -> MemoryLevel:
        """Return the last run's peak as it would be if these lifetimes ended at these times.

        `unused` is the bytes of further storages, which would never have been there.
        """
        steps = self._steps_of_run(len(self.bounds) - 2)
        lifetimes, times = np.array(list(drops), np.int64).reshape(-1, 2).T
        changes = np.zeros(steps.stop - steps.start + 1, np.int64)
        for moments, sign in ((times, 1), (np.maximum(times, self.died[lifetimes]), -1)):
            at = np.searchsorted(self.times[steps], moments)
            np.add.at(changes, at, sign * self.nbytes[lifetimes])
        levels = self.highest[steps] - np.cumsum(changes)[:-1] - unused
        return MemoryLevel(int(self.times[steps][levels.argmax()]), int(levels.max()))
