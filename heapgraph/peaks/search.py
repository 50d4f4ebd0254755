"""Runs a step until it has a snapshot of its peak.

The first run warms up, the second finds the operator at which memory is highest, and the third
takes the snapshot there. A step that does not reach that operator again gets a fourth, in
which snapshots are also taken on the way up.
"""

from collections.abc import Callable
from contextlib import ExitStack

from heapgraph._devices import checked_device_name, device_matches
from heapgraph._guard import Suspension, guarded_with_exit
from heapgraph._snapshot import Snapshot, snapshot
from heapgraph._wording import listed
from heapgraph.adapters.out_of_memory import out_of_memory_in
from heapgraph.adapters.registry import failed_request, tracers
from heapgraph.capture.steps import Trace
from heapgraph.jobs.failure import frames_of_uncaught_error, with_frames_running
from heapgraph.peaks.answer import peak_at
from heapgraph.peaks.history import StepHistory, code_place
from heapgraph.peaks.watching import PeakListener, TargetOperator, TimedSnapshot
from heapgraph.results.base import details_of
from heapgraph.results.peak import Peak

PLANNED_RUNS, MAX_RUNS = 3, 4
SHARES_ON_THE_WAY = (0.25, 0.5, 0.75, 0.9, 1)  # of the rise from the run's start to its peak


@guarded_with_exit
def peak(outside: Suspension, f: Callable[[], object], device: object = None) -> Peak[Snapshot]:
    """Call `f` three times, and explain the moment at which its memory is highest.

    By default that is the memory of the accelerator that `f` uses most, or else of the CPU. If `f`
    runs out of memory, that moment is the peak, and the error is not raised.
    """
    if not callable(f):
        raise TypeError(f"f must be a function to call, not a {type(f).__name__}")
    wanted, trace = checked_device_name(device), Trace()
    listener, starts = PeakListener(trace), list[int]()
    if not (blocks := tracers(trace, listener)):
        raise RuntimeError("peak() watches torch's operators: import torch first")

    while listener.taken is None and len(starts) < MAX_RUNS:
        is_aimed = len(starts) >= PLANNED_RUNS - 1
        listener.start_run(_plan_snapshot(trace, wanted, starts) if is_aimed else None)
        trace.measures_temporaries = bool(starts)
        starts.append(len(trace.sites))
        try:
            with ExitStack() as stack:
                for block in blocks:
                    stack.enter_context(block())
                outside(f)
        except Exception as error:
            if (cause := out_of_memory_in(error)) is None:
                raise
            return _peak_at_failure(trace, starts, listener, error, cause, wanted)
    chosen = _choose_device(trace, wanted)
    taken = listener.taken or TimedSnapshot(snapshot(native=True))
    return peak_at(
        taken, StepHistory(trace, chosen, starts), chosen, trace.unmeasured.get(chosen, "")
    )


def _choose_device(trace: Trace, wanted: str | None) -> str:
    """Pick the matching device with the highest peak in a trace, preferring an accelerator."""
    used = [device for device in trace.steps if device_matches(device, wanted)]
    if not trace.steps:
        raise ValueError("f ran no operator of torch's on this thread, so it has no peak to find")
    if not used:
        raise ValueError(f"f has no tensor on {wanted}, only on {listed(sorted(trace.steps))}")
    return max(used, key=lambda name: (name != "cpu", max(s.highest for s in trace.steps[name])))


def _plan_snapshot(trace: Trace, wanted: str | None, starts: list[int]) -> TargetOperator | None:
    """Describe the operator at which the latest run peaked, so that the next can stop there."""
    device = _choose_device(trace, wanted)
    history, run = StepHistory(trace, device, starts), len(starts) - 1
    if (top := history.peak_of_run(run)) is None:
        return None
    place, step = code_place(trace.sites[top.time]), history.step_at(top.time)
    repeat = history.places_of(run)[: top.time - starts[run]].count(place)
    low = int(history.before[history.step_at(starts[run])])
    shares = SHARES_ON_THE_WAY if len(starts) == MAX_RUNS - 1 else ()
    levels = tuple(round(low + share * (history.after[step] - low)) for share in shares)
    is_before = bool(history.before[step] > history.after[step])
    return TargetOperator(place, repeat, is_before, device, levels)


def _peak_at_failure(
    trace: Trace,
    starts: list[int],
    listener: PeakListener,
    error: Exception,
    cause: BaseException,
    wanted: str | None,
) -> Peak[Snapshot]:
    """Build the `Peak` of a step that ran out of memory.

    The snapshot was taken in the operator that failed, or else is of the error's frames.
    """
    taken = listener.snapshot_at_failure(cause) or TimedSnapshot(snapshot(native=True))
    graph, request = taken.snapshot.graph, failed_request(cause)
    graph = (
        with_frames_running(graph, frames_of_uncaught_error(error)) if taken.time is None else graph
    )
    graph = graph if request is None else request.noted_in(graph)
    taken = taken._replace(snapshot=Snapshot(graph, details_of(taken.snapshot).live))
    device = request.device if request else _choose_device(trace, wanted) if trace.steps else "cpu"
    return peak_at(taken, StepHistory(trace, device, starts), device, "", has_failed=True)
