"""What the runs of a step did to one device, and what they would have done with less kept."""

from bisect import bisect_right
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from heapgraph._guard import Hidden
from heapgraph._wording import printable
from heapgraph.capture.roots import is_users_file
from heapgraph.capture.steps import NEVER, Call, Site, Trace
from heapgraph.graph.schema import Array, Phase
from heapgraph.graph.sets import is_among

COLUMNS = ("key", "nbytes", "born", "died", "last_used", "last_named", "is_made")


class Point(NamedTuple):
    """An operator, and a level of memory in it."""

    time: int
    level: int


def code_place(site: Site) -> tuple[str, str, str]:
    """Equal for the calls of an operator from one place, in any run."""
    return site.operator, site.stack.text, site.phase


def users_call(site: Site, function: str = "") -> Call | None:
    """The call of this function in a site's stack, or else the innermost one of the user's."""
    users = [call for call in site.stack.calls if is_users_file(call.file)]
    named = [call for call in users if call.function.rpartition(".")[2] == function]
    return next(iter(named + users), None)


class History(Hidden):
    """A *life* is a position in the arrays of COLUMNS, which are those of `capture.steps.Life`.

    The lives that start at one place in the code are a *family*. One of them stands in for another,
    since what befalls this run's logits in the next run is what befell the last run's in this one.
    """

    def __init__(self, trace: Trace, device: str, starts: list[int]) -> None:
        """`starts` has the time at which each run started."""
        self.sites, self.bounds = list(trace.sites), [*starts, len(trace.sites)]
        lives = [life for life in trace.lives if life.device == device]
        rows = np.array(list(map(attrgetter(*COLUMNS), lives)), np.int64).reshape(-1, len(COLUMNS))
        self.keys, self.nbytes, self.born, self.died, self.last_used, self.last_named = rows.T[:-1]
        places = [(code_place(self.sites[e.born]), e.position, e.is_made) for e in lives]
        numbers: dict[object, int] = {}
        self.family = np.array([numbers.setdefault(p, len(numbers)) for p in places], np.int64)

        # One that was first seen in use is new only if it is of a kind that comes and goes.
        is_passing = is_among(self.family, self.family[self.died != NEVER])
        is_older = (rows[:, -1] == 0) & ~is_passing
        steps = np.array(sorted(trace.steps.get(device, ())), np.int64).reshape(-1, 4)
        seen = np.bincount(self.born[is_older], self.nbytes[is_older], len(self.sites))
        self.times, unseen = steps[:, 0], (seen.sum() - np.cumsum(seen)).astype(np.int64)
        self.before, self.after, self.highest = steps.T[1:] + unseen[self.times]
        self.final_level = trace.levels.get(device, 0)
        self.born = np.where(is_older, -1, self.born)

    def _steps_of(self, run: int) -> slice:
        return slice(*np.searchsorted(self.times, self.bounds[run : run + 2]).tolist())

    def step_at(self, time: int) -> int:
        """The position in `times` of an operator, or of the last before it that used the device."""
        return max(int(np.searchsorted(self.times, time, side="right")) - 1, 0)

    def top(self, run: int) -> Point | None:
        """Where a run was highest; None if it did not use the device."""
        steps, levels = self._steps_of(run), self.highest
        if steps.start == steps.stop:
            return None
        at = steps.start + int(levels[steps].argmax())
        return Point(int(self.times[at]), int(levels[at]))

    def operator_at(self, time: int) -> str:
        return printable(f"{self.sites[time].operator_name} ({self.sites[time].phase})")

    def places_of(self, run: int) -> list[tuple[str, str, str]]:
        return list(map(code_place, self.sites[self.bounds[run] : self.bounds[run + 1]]))

    def carried_over(self) -> Array:
        """Whether each life is of a family that the last run has used from an earlier one."""
        start = self.bounds[-2]
        return is_among(self.family, self.family[(self.born < start) & (self.last_used >= start)])

    def earliest_drops(self, lives: Array, function: str, through: Call | None) -> dict[int, int]:
        """When each life would end, if it were dropped after the last line that uses it.

        That is a line of this function, where that was running. `through` may be a later one.
        """
        drops, end = {}, 0
        for life in lives[np.argsort(self.last_named[lives])].tolist():
            if (last := int(self.last_named[life])) >= end:
                end = self._end_of_line(last, function, through)
            drops[life] = max(end, int(self.last_used[life]) + 1)
        return drops

    def _end_of_line(self, start: int, function: str, through: Call | None) -> int:
        """A backward pass counts as a line of its own, since it may run on another thread."""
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

    def top_without(self, drops: Iterable[tuple[int, int]], unused: int) -> Point:
        """The top of the last run, if these lives had ended at these times.

        `unused` is the bytes of further storages, which would never have been there.
        """
        steps = self._steps_of(len(self.bounds) - 2)
        lives, times = np.array(list(drops), np.int64).reshape(-1, 2).T
        changes = np.zeros(steps.stop - steps.start + 1, np.int64)
        for moments, sign in ((times, 1), (np.maximum(times, self.died[lives]), -1)):
            at = np.searchsorted(self.times[steps], moments)
            np.add.at(changes, at, sign * self.nbytes[lives])
        levels = self.highest[steps] - np.cumsum(changes)[:-1] - unused
        return Point(int(self.times[steps][levels.argmax()]), int(levels.max()))
