"""assert_no_leak: what keeps growing when a function is called again and again."""

import operator
import warnings
from collections.abc import Callable
from typing import NamedTuple

from heapgraph._guard import Suspension, guarded_with_exit
from heapgraph.analysis.diagnosis.problems import IN_CHILDREN
from heapgraph.analysis.diagnosis.rounds import (
    MIN_OBJECT_BYTES_PER_CALL,
    is_only_filling,
)
from heapgraph.analysis.diff.compare import diff as compare
from heapgraph.analysis.gpu.causes import DRIVER_WAS_UNREAD
from heapgraph.analysis.leaks.growing import growing_holders
from heapgraph.analysis.paths.blind_spots import capture_notes
from heapgraph.checks.calling import collect_until_clean, garbage_left_by, snapshot_with
from heapgraph.checks.error import LeakError
from heapgraph.checks.resident import resident_bytes
from heapgraph.graph.gpu_record import GpuPart, GpuSource
from heapgraph.render.text.leaks import assert_no_leak_message, children_message, garbage_message
from heapgraph.results.base import details_of
from heapgraph.results.diff import Diff
from heapgraph.results.gpu import UnownedPart
from heapgraph.results.host import HostCause
from heapgraph.results.leak import RepeatedLeak, ResidentGrowth

WARM_UP_CALLS = 10
STEADY_ROUNDS = 3  # of equal growth
# A size that is random, but bounded, rises in every one of these rounds once in 8! = 40,320 tries.
MAX_ROUNDS = 7
NAME = "assert_no_leak"
PLAIN_DATA = {"float", "int", "tuple", "list", "dict"}


class Measure(NamedTuple):
    """The bytes of a device's tensors or of one part of a GPU, or the instances of a type."""

    name: str
    is_device: bool
    part: str = ""


def _gpu_growth(diff: Diff) -> list[UnownedPart]:
    """List the growth on GPUs that no holder accounts for, unless it is other processes'."""
    return [each for each in details_of(diff).gpu_growth if each.part != GpuPart.OTHERS]


def _is_log_of_numbers(diff: Diff, calls: int) -> bool:
    """Tell whether the only new objects are a few floats, and perhaps records that have them."""
    grown = {name for name, count in diff.counts_by_type.items() if count > 0}
    is_slight = details_of(diff).object_bytes < MIN_OBJECT_BYTES_PER_CALL * calls
    return is_slight and "float" in grown and grown <= PLAIN_DATA


def _increases(diff: Diff, calls: int) -> dict[Measure, int]:
    """Return the amount by which each device's bytes, and each type's instances, have grown."""
    changes = {Measure(name, True): n for name, n in diff.bytes_by_device.items()}
    if not _is_log_of_numbers(diff, calls):  # which is what `loss.item()` is advised for
        changes |= {Measure(name, False): n for name, n in diff.counts_by_type.items()}
    changes |= {Measure(each.device, True, each.part): each.nbytes for each in _gpu_growth(diff)}
    return {measure: change for measure, change in changes.items() if change > 0}


def _advice_on(diff: Diff) -> list[str]:
    """Return advice on the known causes of a diff's growth in resident memory."""
    resident = details_of(diff).resident
    findings = resident.findings() if resident else []
    # malloc's free space cannot be the cause, since that is trimmed before each measurement.
    return [each.advice for each in findings if each.cause is not HostCause.UNTRIMMED]


def _check_arguments(f: object, num_iters: int, threshold: float) -> None:
    if not callable(f):
        raise TypeError(f"f must be a function to call, not a {type(f).__name__}")
    if not hasattr(num_iters, "__index__"):
        raise TypeError(f"num_iters must be an integer, not a {type(num_iters).__name__}")
    if num_iters < 1:
        raise ValueError(f"num_iters must be at least 1, not {num_iters}")
    if not threshold >= 0:
        raise ValueError(f"increase_threshold_absolute_mb must be 0 or more, not {threshold}")


@guarded_with_exit
def assert_no_leak(
    outside: Suspension,
    f: Callable[[], object],
    num_iters: int = 100,
    increase_threshold_absolute_mb: float = 10,
    *,
    cycles: bool = False,
) -> None:
    """Call `f` repeatedly, and raise LeakError if memory or objects accumulate.

    After a warm-up it calls `f` in rounds of `num_iters`. It fails if a round adds more than the
    threshold (in MiB) to resident memory, or to what the process holds on a GPU beside tensors. It
    also fails if tensor memory, a part of a GPU's, or the instances of some type grow in every
    round, or if child processes gain more than the threshold in three rounds in a row. A round
    without growth ends it, so code that does not leak usually needs one.

    With `cycles`, it also fails if each call leaves tensors in reference cycles.
    """
    __tracebackhide__ = True
    _check_arguments(f, num_iters, increase_threshold_absolute_mb)
    calls = operator.index(num_iters)
    for _ in range(min(max(calls, 2), WARM_UP_CALLS)):
        outside(f)
    if cycles:
        garbage, seen = garbage_left_by(outside, f, NAME, None, min_bytes=1)
        if garbage:
            raise LeakError(garbage_message(garbage), seen)
        del seen
    resident_bytes()
    collect_until_clean()
    earlier = snapshot_with(f, NAME)
    history: dict[Measure, list[int]] = {}
    rounds_of_children = 0  # in a row from the first, in which they have grown

    for number in range(1, MAX_ROUNDS + 1):
        before = resident_bytes() or 0
        for _ in range(calls):
            outside(f)
        collect_until_clean()
        resident = (resident_bytes() or 0) - before
        later = snapshot_with(f, NAME)
        details = details_of(later)
        diff = compare(details.attribution(), details_of(earlier).attribution(), for_check=True)
        rises = {m: n for m, n in _increases(diff, calls).items() if number == 1 or m in history}
        history = {measure: [*history.get(measure, []), n] for measure, n in rises.items()}

        is_steady = any(len(set(amounts[-STEADY_ROUNDS:])) == 1 for amounts in history.values())
        threshold = increase_threshold_absolute_mb
        is_large = resident > threshold * 2**20
        on_gpus = [
            each
            for each in _gpu_growth(diff)
            if Measure(each.device, True, each.part) in rises or each.is_lasting
        ]
        is_large_on_gpu = sum(e.nbytes for e in on_gpus if e.is_lasting) > threshold * 2**20
        is_level = not (is_large or is_large_on_gpu or history)
        is_level = is_level or is_only_filling(
            details.attribution(), details_of(earlier).heap, diff
        )
        if rounds_of_children == number - 1 and details_of(diff).in_children > threshold * 2**20:
            rounds_of_children = number
        if rounds_of_children == STEADY_ROUNDS:
            message = children_message(details_of(diff).in_children, calls, number)
            raise LeakError(f"{message} {IN_CHILDREN}", later)
        if is_level and rounds_of_children < number:
            if GpuSource.DRIVER in later.graph.facts.unread_gpu_sources:
                warnings.warn(f"heapgraph: {DRIVER_WAS_UNREAD}", stacklevel=2)
            return
        is_lasting = number == MAX_ROUNDS or (number >= STEADY_ROUNDS and is_steady)
        if not is_level and (is_large or is_large_on_gpu or is_lasting):
            leak = RepeatedLeak(
                calls=calls,
                rounds=number,
                resident=ResidentGrowth(resident, threshold, _advice_on(diff))
                if is_large
                else None,
                bytes_by_device={m.name: n for m, n in rises.items() if m.is_device and not m.part},
                on_gpus=on_gpus,
                gpu_threshold_mb=threshold if is_large_on_gpu else None,
                counts_by_type={m.name: n for m, n in rises.items() if not m.is_device},
                holders=growing_holders(diff, later.retainers),
                notes=capture_notes(details.heap),
            )
            raise LeakError(assert_no_leak_message(leak), later)
        earlier = later
