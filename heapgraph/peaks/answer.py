"""Assembles a `Peak` from the snapshot that was taken, and the history of the runs."""

from dataclasses import replace

import numpy as np

from heapgraph._snapshot import Snapshot, taken_at_peak
from heapgraph._wording import format_size, listed, printable
from heapgraph.analysis.fragmentation.failure import out_of_memory
from heapgraph.analysis.holders.listing import holders
from heapgraph.analysis.index.memory import held_bytes
from heapgraph.analysis.modules.by_module import by_module
from heapgraph.analysis.modules.makers import innermost_module
from heapgraph.analysis.modules.operators import activation_groups
from heapgraph.analysis.paths.blind_spots import capture_notes
from heapgraph.analysis.peak.breakdown import composition, tensor_shares, untrained_at_peak
from heapgraph.analysis.peak.records import record_of
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import StorageColumn, Trait
from heapgraph.peaks.history import StepHistory, users_call
from heapgraph.peaks.idle import NOTHING_IDLE, IdleSearch, line_text
from heapgraph.peaks.watching import TimedSnapshot
from heapgraph.results.base import Lazy, details_of
from heapgraph.results.peak import Idle, Peak, PeakDetails

TOLERANCE = 0.01  # of the peak, by which runs may differ without a note
TEMPORARY, NO_TENSORS = "taken and given back inside the operator", "allocated, but no tensor's"
UNKNOWN_FUTURE = (
    "What the rest of the step would have read is not known, so nothing is called idle. "
    "To find that, call peak() with a batch that fits."
)


def _tensor_bytes_on_device(graph: Graph, device: str) -> int:
    numbers, sizes = graph.storages[:, StorageColumn.DEVICE], held_bytes(graph)
    is_here = np.array([name == device for name in graph.facts.devices], bool)[numbers]
    storages = np.arange(graph.first_storage, graph.node_count)
    return int(sizes[is_here & graph.has_trait(storages, Trait.TENSOR_MEMORY)].sum())


def peak_at(
    taken: TimedSnapshot,
    history: StepHistory,
    device: str,
    unmeasured: str,
    *,
    has_failed: bool = False,
) -> Peak[Snapshot]:
    """Build the `Peak` from the snapshot that was taken at it, and the history of the runs.

    `unmeasured` is why the operators' temporaries were not counted, if they were not.
    """
    snapshot, time, forward = taken.snapshot, taken.time, taken.forward
    details, graph = details_of(snapshot), snapshot.graph
    extras = {NO_TENSORS: graph.facts.allocators.get(device, {}).get("unattributed", 0)}
    held = _tensor_bytes_on_device(graph, device) + extras[NO_TENSORS]
    notes = [UNKNOWN_FUTURE] if has_failed else []
    if not has_failed:
        level = history.final_level
        if time is not None:
            step = history.step_at(time)
            level = int((history.before if taken.is_before else history.after)[step])
            extras[TEMPORARY] = int(history.highest[step]) - level
        notes += _notes_on_runs(history, held - level, held + extras.get(TEMPORARY, 0))
    if unmeasured:
        notes.append(f"Temporaries inside operators are not counted, because {unmeasured}.")

    def parts() -> dict[str, int]:
        roles = composition(details.heap, shares())
        found = {name: int(rows.nbytes.sum()) for name, rows in roles.items()} | extras
        return {name: nbytes for name, nbytes in found.items() if nbytes}

    def idle() -> Idle:
        if has_failed or time is None or details.live is None:
            return NOTHING_IDLE
        return IdleSearch(details.attribution(), details.live.keys, history, device, time).result()

    site = None if time is None else history.sites[time]
    shares = Lazy(lambda: tensor_shares(details.attribution(), device))
    calls = (users_call(each) for each in (forward, site) if each is not None)
    described = PeakDetails(
        line=line_text(next(filter(None, calls), None)),
        forward_operator=forward.operator_name if forward and site and not site.modules else "",
        module=Lazy(lambda: innermost_module(details.heap, taken.modules)),
        parts=Lazy(parts),
        modules=Lazy(lambda: by_module(details.heap, shares())),
        groups=Lazy(lambda: activation_groups(details.attribution(), device)),
        untrained=Lazy(lambda: untrained_at_peak(details.attribution(), device)),
        holders=Lazy(lambda: holders(details.attribution(), device)),
        idle=Lazy(idle),
        failure=Lazy(lambda: out_of_memory(details.attribution(), device)),
        has_failed=has_failed,
        notes=Lazy(lambda: notes + capture_notes(details.heap)),
    )
    operator, phase = ("", "") if site is None else (printable(site.operator_name), site.phase)
    peak = Peak(held + extras.get(TEMPORARY, 0), device, operator, phase, snapshot, described)
    return replace(peak, snapshot=taken_at_peak(snapshot, Lazy(lambda: record_of(peak))))


def _notes_on_runs(history: StepHistory, offset: int, nbytes: int) -> list[str]:
    """Return notes on how the runs' peaks differ. A level plus `offset` is a true size."""
    runs, notes = range(1, len(history.bounds) - 1), []
    tops = [top for run in runs if (top := history.peak_of_run(run)) is not None]
    heights = [top.level + offset for top in tops]
    is_alike = all(history.places_of(run) == history.places_of(runs[0]) for run in runs[1:])
    if not is_alike or np.ptp([nbytes, *heights]) > TOLERANCE * nbytes:
        what = "sizes" if is_alike else "operators"
        note = f"The step does not repeat itself: its {what} differ."
        if tops:
            highest = history.operator_at(max(tops, key=lambda top: top.level).time)
            sizes = listed(list(map(format_size, heights)))
            note += f" After the first, its runs peaked at {sizes}, the highest at {highest}."
        notes.append(f"{note} This is the nearest point in the last run.")
    first = history.peak_of_run(0)
    if first is not None and first.level + offset > (1 + TOLERANCE) * max([nbytes, *heights]):
        size, operator = format_size(first.level + offset), history.operator_at(first.time)
        notes.append(f"The first run went higher, to {size} at {operator}.")
    return notes
