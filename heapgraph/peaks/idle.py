"""Finds the memory that was alive at the peak although no operator read it again."""

import os
from typing import NamedTuple

import numpy as np

from heapgraph._wording import printable
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.peak import breakdown
from heapgraph.analysis.source.hops import users_positions
from heapgraph.capture.steps import NEVER, StackEntry
from heapgraph.graph.schema import Array, Phase
from heapgraph.graph.sets import appended, distinct, is_among, positions_in
from heapgraph.libraries.table import Role
from heapgraph.peaks.history import StepHistory, users_call
from heapgraph.peaks.mentions import later_mentions
from heapgraph.results.holder import targets_of, total_bytes
from heapgraph.results.peak import Finding, Idle, Idleness, PeakSaving
from heapgraph.results.verdict import Verdict

NOTHING_IDLE = Idle([], PeakSaving(0, ""))


class ProposedDrop(NamedTuple):
    """A finding, and which storages would be freed sooner if the user followed it."""

    finding: Finding
    drops: dict[int, int]  # by lifetime: the time at which it would end
    unused: int  # the bytes of the storages that no operator used, which have no lifetime


def line_text(call: StackEntry | None) -> str:
    """Format a frame as "file:line in function", as `stored_at` does; None gives ""."""
    if call is None:
        return ""
    function = call.function.rpartition(".")[2]
    return printable(f"{os.path.basename(call.file)}:{call.line} in {function}")


class IdleSearch:
    """Joins the snapshot at a peak, which was taken in the last run, to the history of the runs."""

    def __init__(
        self,
        attribution: Attribution,
        node_keys: Array,
        history: StepHistory,
        device: str,
        time: int,
    ) -> None:
        """Match storages to lifetimes at the peak's `time`, by `node_keys` (rows of node, key)."""
        self._attribution, self._history, self._time = attribution, history, time
        self._storages = breakdown.tensor_storages(attribution.heap, device)
        alive = np.flatnonzero((history.born <= time) & (history.died > time))
        self._alive = alive[np.argsort(history.keys[alive])]
        nodes, keys = node_keys.T
        at = positions_in(history.keys[self._alive], keys)
        self._nodes, self._lifetimes = nodes[at >= 0].astype(np.int32), self._alive[at[at >= 0]]

    def result(self) -> Idle:
        """Find the holders of idle memory at the peak, and what dropping them all would save."""
        attribution, (needed, idle) = self._attribution, self._needed_and_idle()
        is_pinned = is_among(idle, breakdown.pinned_nodes(attribution.heap, needed))
        droppable = breakdown.droppable_holders(attribution, idle[~is_pinned])
        found = list(map(self._propose_drop, droppable))
        if all(site.phase != Phase.BACKWARD for site in self._history.sites):
            found.append(self._propose_no_grad(idle[is_pinned]))
        changes = sorted(filter(None, found), key=lambda each: -total_bytes(each.finding.holder))
        drops = {at: time for change in changes for at, time in change.drops.items()}
        saving = self._saving(drops, sum(change.unused for change in changes))
        return Idle([change.finding for change in changes], saving)

    def _needed_and_idle(self) -> tuple[Array, Array]:
        """Return the storages still needed (later in this run, or in the next), and the idle."""
        history, nodes, lifetimes = self._history, self._nodes, self._lifetimes
        storages = self._storages
        start, used = history.bounds[-2], history.last_used[lifetimes]
        is_lasting, is_old = history.died[lifetimes] == NEVER, history.born[lifetimes] < start
        needed = nodes[(used >= self._time) | is_lasting & history.carried_over()[lifetimes]]
        # What the last run left alone may be for another run: the next batch, or a skipped layer.
        spare = breakdown.storages_beside(self._attribution, nodes[is_old & (used >= start)])
        spare = spare[~is_among(spare, nodes[~is_lasting | ~is_old])]
        never_used = storages[~is_among(storages, nodes)]
        unwatched = breakdown.unwatched_storages(self._attribution.heap, never_used)
        return distinct(needed), storages[~is_among(storages, distinct(needed, spare, unwatched))]

    def _lifetimes_of(self, storages: Array) -> Array:
        return self._lifetimes.compress(is_among(self._nodes, storages))

    def _with_families(self, lifetimes: Array) -> Array:
        """Add the lifetimes from the same places in the code, which one fix would also shorten."""
        history = self._history
        is_kin = is_among(history.family, history.family[lifetimes])
        is_kin[self._alive] = False  # the others at the peak have other holders
        return appended(lifetimes, np.flatnonzero(is_kin & (history.died > history.bounds[-2])))

    def _propose_drop(self, idle: breakdown.IdleHolder) -> ProposedDrop | None:
        """Work out when an idle holder can be dropped, and the saving; None if not by the peak."""
        history, lifetimes, mark = self._history, self._lifetimes_of(idle.storages), idle.mark
        call, named_again_at = self._last_use(lifetimes, mark)
        drops = history.earliest_drops(self._with_families(lifetimes), mark.function, call)
        if late := [lifetime for lifetime in lifetimes.tolist() if drops[lifetime] > self._time]:
            is_late = is_among(idle.storages, self._nodes[is_among(self._lifetimes, late)])
            rest = breakdown.droppable_holders(self._attribution, idle.storages[~is_late])
            return next(map(self._propose_drop, rest), None)

        kind = Idleness.GRADIENTS if idle.holder.role == Role.GRADIENTS.title else Idleness.KEPT
        in_last_run = history.family[history.last_used >= history.bounds[-2]]
        if not is_among(history.family[lifetimes], in_last_run).any():
            kind, call, named_again_at = Idleness.UNUSED, None, 0
        kind = Idleness.GARBAGE if idle.verdict == Verdict.GARBAGE else kind
        untouched = idle.storages[~is_among(idle.storages, self._nodes)]
        unused = int(self._attribution.heap.memory.nbytes(untouched).sum())
        made_at = {
            line_text(users_call(history.sites[t], mark.function)) for t in history.born[lifetimes]
        }
        stored_at = next(iter([*filter(made_at.__contains__, mark.stored_at), *mark.stored_at]), "")
        lines, saving = (stored_at, line_text(call), named_again_at), self._saving(drops, unused)
        is_within = call is not None and self._line_runs_backward_at_peak(call, lifetimes)
        finding = Finding(idle.holder, kind, mark.expressions, *lines, saving, is_within)
        return ProposedDrop(finding, drops, unused)

    def _line_runs_backward_at_peak(self, call: StackEntry, lifetimes: Array) -> bool:
        """Return whether the line of the last use is now in backward, as `f(x).backward()` is."""
        history = self._history
        last_use = history.sites[history.last_named[lifetimes].max()]
        peak = history.sites[self._time]
        running = {(at.file, at.line) for at in users_positions(self._attribution.heap)}
        is_there = (os.path.basename(call.file), call.line) in running
        return is_there and last_use.phase != Phase.BACKWARD and peak.phase == Phase.BACKWARD

    def _last_use(
        self, lifetimes: Array, mark: breakdown.MarkedReference
    ) -> tuple[StackEntry | None, int]:
        """Return the line after which storages can go, and any later one naming their variable."""
        if not len(lifetimes):
            return None, 0
        history = self._history
        call = users_call(history.sites[int(history.last_named[lifetimes].max())], mark.function)
        if call is None or not mark.variable:
            return call, 0
        lines = later_mentions(call, mark.variable)
        # Where the peak comes before that line, it is of the next run or the next turn of a loop.
        passed = [line for line in lines if line < mark.line or mark.line <= call.line]
        named_again_at = next(iter(lines[len(passed) :]), 0)
        return call._replace(line=max(passed, default=call.line)), named_again_at

    def _propose_no_grad(self, storages: Array) -> ProposedDrop | None:
        """Propose to free the storages that only autograd holds, for a backward that never runs."""
        if (holder := breakdown.holder_of_saved(self._attribution, storages)) is None:
            return None
        lifetimes = self._with_families(self._lifetimes_of(targets_of(holder))).tolist()
        drops = {at: int(self._history.last_used[at]) + 1 for at in lifetimes}
        finding = Finding(holder, Idleness.NO_BACKWARD, [], "", "", 0, self._saving(drops, 0))
        return ProposedDrop(finding, drops, 0)

    def _saving(self, drops: dict[int, int], unused: int) -> PeakSaving:
        """Compute how much lower the peak would be with these drops, and where it would move."""
        history = self._history
        now, then = history.peak_with_drops((), 0), history.peak_with_drops(drops.items(), unused)
        place = history.operator_at(then.time) if then.time != now.time else ""
        return PeakSaving(now.level - then.level, place)
