"""Runs a step until it has a snapshot of its peak.

The first run warms up, the second finds the operator at which memory is highest, and the third
takes the snapshot there. A step that does not come by that operator again gets a fourth, in
which snapshots are also taken on the way up.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from heapgraph._devices import device_matches, device_name
from heapgraph._guard import Suspension, guarded_with_exit
from heapgraph._snapshot import Snapshot, snapshot
from heapgraph._wording import listed
from heapgraph.adapters.out_of_memory import out_of_memory_in
from heapgraph.adapters.registry import failed_request, tracers
from heapgraph.capture.steps import Trace
from heapgraph.jobs.failure import as_running, uncaught
from heapgraph.peaks.answer import peak_at
from heapgraph.peaks.history import History, code_place
from heapgraph.peaks.watching import Sighting, Target, Watcher
from heapgraph.results.base import details_of
from heapgraph.results.peak import Peak

PLANNED_RUNS, MOST_RUNS = 3, 4
SHARES_ON_THE_WAY = (0.25, 0.5, 0.75, 0.9, 1)  # of the last rise to the top


@guarded_with_exit
def peak(outside: Suspension, f: Callable[[], object], device: object = None) -> Peak[Snapshot]:
    """Call `f` three times, and explain the moment at which its memory is highest.

    By default that is the memory of the accelerator that `f` uses most, or else of the CPU. If `f`
    runs out of memory, that moment is the peak, and the error is not raised.
    """
    if not callable(f):
        raise TypeError(f"f must be a function to call, not a {type(f).__name__}")
    wanted, trace = device_name(device), Trace()
    watcher, starts = Watcher(trace), list[int]()
    if not (blocks := tracers(trace, watcher)):
        raise RuntimeError("peak() watches torch's operators: import torch first")

    while watcher.sighting is None and len(starts) < MOST_RUNS:
        is_aimed = len(starts) >= PLANNED_RUNS - 1
        watcher.start_run(_target(trace, _device(trace, wanted), starts) if is_aimed else None)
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
            return _at_failure(
                trace, starts, watcher, error, cause, partial(_device, trace, wanted)
            )
    chosen = _device(trace, wanted)
    sighting = watcher.sighting or Sighting(snapshot(native=True))
    return peak_at(
        sighting, History(trace, chosen, starts), chosen, trace.unmeasured.get(chosen, "")
    )


def _device(trace: Trace, wanted: str | None) -> str:
    """The fullest of the matching devices that the step has used; an accelerator if any is."""
    used = [device for device in trace.steps if device_matches(device, wanted)]
    if not trace.steps:
        raise ValueError("f ran no operator of torch's on this thread, so it has no peak to find")
    if not used:
        raise ValueError(f"f has no tensor on {wanted}, only on {listed(sorted(trace.steps))}")
    return max(used, key=lambda name: (name != "cpu", max(s.highest for s in trace.steps[name])))


def _target(trace: Trace, device: str, starts: list[int]) -> Target | None:
    """Where the latest run was highest."""
    history, run = History(trace, device, starts), len(starts) - 1
    if (top := history.top(run)) is None:
        return None
    place, step = code_place(trace.sites[top.time]), history.step_at(top.time)
    repeat = history.places_of(run)[: top.time - starts[run]].count(place)
    low = int(history.before[history.step_at(starts[run])])
    shares = SHARES_ON_THE_WAY if len(starts) == MOST_RUNS - 1 else ()
    levels = tuple(round(low + share * (history.after[step] - low)) for share in shares)
    return Target(place, repeat, bool(history.before[step] > history.after[step]), device, levels)


def _at_failure(
    trace: Trace,
    starts: list[int],
    watcher: Watcher,
    error: Exception,
    cause: BaseException,
    default_device: Callable[[], str],
) -> Peak[Snapshot]:
    """The snapshot was taken in the operator that failed, or else is of the error's frames."""
    sighting = watcher.failure_with(cause) or Sighting(snapshot(native=True))
    graph, request = sighting.snapshot.graph, failed_request(cause)
    graph = as_running(graph, uncaught(error)) if sighting.time is None else graph
    graph = graph if request is None else request.noted_in(graph)
    sighting = sighting._replace(snapshot=Snapshot(graph, details_of(sighting.snapshot).live))
    device = request.device if request else default_device() if trace.steps else "cpu"
    return peak_at(sighting, History(trace, device, starts), device, "", has_failed=True)
