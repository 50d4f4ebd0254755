"""Finds the memory that was alive at the peak although no operator read it again."""

import os
from typing import NamedTuple

import numpy as np

from heapgraph._wording import printable
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.peak import query
from heapgraph.analysis.source.hops import users_positions
from heapgraph.capture.steps import NEVER, Call
from heapgraph.graph.schema import Array, Phase
from heapgraph.graph.sets import appended, distinct, is_among, positions_in
from heapgraph.libraries.table import Role
from heapgraph.peaks.history import History, users_call
from heapgraph.peaks.mentions import later_mentions
from heapgraph.results.holder import targets_of, total_bytes
from heapgraph.results.peak import Finding, Idle, Idleness, Saving
from heapgraph.results.verdict import Verdict

NOTHING_IDLE = Idle([], Saving(0, ""))


class Change(NamedTuple):
    """A finding, and what following it would do."""

    finding: Finding
    drops: dict[int, int]  # the time at which each of some lives would end
    unused: int  # the bytes of the storages that have no life, since no operator has touched them


def line_text(call: Call | None) -> str:
    """As `stored_at` writes a line."""
    if call is None:
        return ""
    function = call.function.rpartition(".")[2]
    return printable(f"{os.path.basename(call.file)}:{call.line} in {function}")


class IdleSearch:
    """Joins the snapshot at a peak, which was taken in the last run, to the history of the runs."""

    def __init__(
        self, attribution: Attribution, keys: Array, history: History, device: str, time: int
    ) -> None:
        """`keys` has rows of a storage's node and its key, and `time` is the peak's."""
        self._attribution, self._history, self._time = attribution, history, time
        self._storages = query.tensor_storages(attribution.heap, device)
        alive = np.flatnonzero((history.born <= time) & (history.died > time))
        self._alive = alive[np.argsort(history.keys[alive])]
        at = positions_in(history.keys[self._alive], keys[:, 1])
        self._nodes, self._lives = keys[at >= 0, 0].astype(np.int32), self._alive[at[at >= 0]]

    def result(self) -> Idle:
        attribution, (needed, idle) = self._attribution, self._needed_and_idle()
        is_pinned = is_among(idle, query.pinned(attribution.heap, needed))
        found = list(map(self._dropping, query.droppable_holders(attribution, idle[~is_pinned])))
        if all(site.phase != Phase.BACKWARD for site in self._history.sites):
            found.append(self._without_graphs(idle[is_pinned]))
        changes = sorted(filter(None, found), key=lambda each: -total_bytes(each.finding.holder))
        drops = {life: time for change in changes for life, time in change.drops.items()}
        saving = self._saving(drops, sum(change.unused for change in changes))
        return Idle([change.finding for change in changes], saving)

    def _needed_and_idle(self) -> tuple[Array, Array]:
        """The storages that an operator uses again, and those that none does, now or next run."""
        history, nodes, lives, storages = self._history, self._nodes, self._lives, self._storages
        start, used = history.bounds[-2], history.last_used[lives]
        is_lasting, is_old = history.died[lives] == NEVER, history.born[lives] < start
        needed = nodes[(used >= self._time) | is_lasting & history.carried_over()[lives]]
        # What the last run left alone may be for another: the next batch, or a skipped layer.
        spare = query.beside(self._attribution, nodes[is_old & (used >= start)])
        spare = spare[~is_among(spare, nodes[~is_lasting | ~is_old])]
        unwatched = query.unwatched(self._attribution.heap, storages[~is_among(storages, nodes)])
        return distinct(needed), storages[~is_among(storages, distinct(needed, spare, unwatched))]

    def _lives_of(self, storages: Array) -> Array:
        lives: Array = self._lives[is_among(self._nodes, storages)]
        return lives

    def _with_families(self, lives: Array) -> Array:
        """These lives, and those of their families that the same change would end sooner."""
        history = self._history
        is_kin = is_among(history.family, history.family[lives])
        is_kin[self._alive] = False  # the others at the peak have other holders
        return appended(lives, np.flatnonzero(is_kin & (history.died > history.bounds[-2])))

    def _dropping(self, idle: query.IdleHolder) -> Change | None:
        """None if the lines that use it last are still running at the peak."""
        history, lives, mark = self._history, self._lives_of(idle.storages), idle.mark
        call, named_again_at = self._last_use(lives, mark)
        drops = history.earliest_drops(self._with_families(lives), mark.function, call)
        if late := [life for life in lives.tolist() if drops[life] > self._time]:
            is_late = is_among(idle.storages, self._nodes[is_among(self._lives, late)])
            rest = next(query.droppable_holders(self._attribution, idle.storages[~is_late]), None)
            return rest and self._dropping(rest)

        kind = Idleness.GRADIENTS if idle.holder.role == Role.GRADIENTS.title else Idleness.KEPT
        in_last_run = history.family[history.last_used >= history.bounds[-2]]
        if not is_among(history.family[lives], in_last_run).any():
            kind, call, named_again_at = Idleness.UNUSED, None, 0
        kind = Idleness.GARBAGE if idle.verdict == Verdict.GARBAGE else kind
        untouched = idle.storages[~is_among(idle.storages, self._nodes)]
        unused = int(self._attribution.heap.memory.nbytes(untouched).sum())
        made_at = {
            line_text(users_call(history.sites[t], mark.function)) for t in history.born[lives]
        }
        stored_at = next(iter([*filter(made_at.__contains__, mark.stored_at), *mark.stored_at]), "")
        lines, saving = (stored_at, line_text(call), named_again_at), self._saving(drops, unused)
        is_within = call is not None and self._goes_on_to_peak(call, lives)
        finding = Finding(idle.holder, kind, mark.expressions, *lines, saving, is_within)
        return Change(finding, drops, unused)

    def _goes_on_to_peak(self, call: Call, lives: Array) -> bool:
        """Whether the line that used them last in forward is now in backward: `f(x).backward()`."""
        history = self._history
        last_use, peak = history.sites[history.last_named[lives].max()], history.sites[self._time]
        running = {(at.file, at.line) for at in users_positions(self._attribution.heap)}
        is_there = (os.path.basename(call.file), call.line) in running
        return is_there and last_use.phase != Phase.BACKWARD and peak.phase == Phase.BACKWARD

    def _last_use(self, lives: Array, mark: query.Mark) -> tuple[Call | None, int]:
        """The line after which they can go, and any that names their variable after the peak."""
        if not len(lives):
            return None, 0
        history = self._history
        call = users_call(history.sites[int(history.last_named[lives].max())], mark.function)
        if call is None or not mark.variable:
            return call, 0
        lines = later_mentions(call, mark.variable)
        # Where the peak comes before that line, it is of the next run or the next turn of a loop.
        passed = [line for line in lines if line < mark.line or mark.line <= call.line]
        return call._replace(line=max(passed, default=call.line)), next(
            iter(lines[len(passed) :]), 0
        )

    def _without_graphs(self, storages: Array) -> Change | None:
        if (holder := query.only_saved(self._attribution, storages)) is None:
            return None
        lives = self._with_families(self._lives_of(targets_of(holder))).tolist()
        drops = {life: int(self._history.last_used[life]) + 1 for life in lives}
        finding = Finding(holder, Idleness.NO_BACKWARD, [], "", "", 0, self._saving(drops, 0))
        return Change(finding, drops, 0)

    def _saving(self, drops: dict[int, int], unused: int) -> Saving:
        history = self._history
        now, then = history.top_without((), 0), history.top_without(drops.items(), unused)
        place = history.operator_at(then.time) * (then.time != now.time)
        return Saving(now.level - then.level, place)
