"""Learns the layout of the running torch, once for the life of the process.

Measuring makes tensors, and would crash on a torch that is too different. So it is done in a forked
child, of which only numbers come back.
"""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

from heapgraph._failures import MAX_REASON_CHARACTERS, explain_with_place, is_debugging
from heapgraph._guard import Hidden
from heapgraph.adapters.torch.api import Api
from heapgraph.adapters.torch.direct.check import check
from heapgraph.adapters.torch.direct.layout import TorchLayout
from heapgraph.adapters.torch.direct.measuring import LayoutMeasurer
from heapgraph.adapters.torch.direct.probes import LayoutMismatch, ProbeMaker
from heapgraph.system import _process
from heapgraph.system.cpython import is_being_imported, silence_warnings
from heapgraph.system.fork import Attempt, CannotFork, ChildError, Stage
from heapgraph.system.forked_work import ForkedWork

SECONDS = 60
MAX_CRASHES = 2
MEASUREMENTS = 3  # since a stale word can pass for a field in all of one's probes


class Calibration(NamedTuple):
    """A checked layout; or else none, and the reason if the user should hear it."""

    layout: TorchLayout | None
    failure: str = ""


class _CalibrationCache(Hidden):
    calibration: Calibration | None = None


CACHE = _CalibrationCache()


def start_calibrating(api: Api) -> ForkedWork[Calibration] | None:
    """Start a child that calibrates while the caller works on, if one is needed and possible."""
    if CACHE.calibration is None and not is_being_imported(api.torch):
        with suppress(CannotFork):  # `calibrate` will meet that again
            return ForkedWork(partial(_run_in_child, api), SECONDS)
    return None


def calibrate(
    api: Api, attempt: Attempt | None, started: ForkedWork[Calibration] | None = None
) -> Calibration:
    """Return the calibration of this torch: the cached one, or one that a child makes.

    A child, which passes its attempt, forks one too: a census would find the probes' remains.
    """
    if CACHE.calibration is not None and started is None:
        return CACHE.calibration
    if is_being_imported(api.torch):
        return Calibration(None)
    if attempt is not None:
        attempt.enter(Stage.CALIBRATING)
    try:
        CACHE.calibration = (started or ForkedWork(partial(_run_in_child, api), SECONDS)).result()
    except CannotFork:
        return Calibration(None)
    except ChildError as error:  # each child stalled, perhaps on a lock that this thread holds
        if is_debugging():
            raise
        return Calibration(None, str(error))
    finally:
        if attempt is not None:
            attempt.enter(Stage.READING)
    return CACHE.calibration


def keep_for_later(started: ForkedWork[Calibration]) -> None:
    """Wait for a calibration that nothing needs yet, and cache it. It gets no second try."""
    with suppress(ChildError):  # the snapshot that needs it will try again, and say why it fails
        CACHE.calibration = started.result(retries=False)


def _run_in_child(api: Api, attempt: Attempt) -> Calibration:
    """Calibrate in a new thread, since this one may be under no_grad, a fake mode or hooks."""
    crashes = [failure for failure in attempt.failures.all if not failure.has_stalled]
    if len(crashes) >= MAX_CRASHES:
        return Calibration(None, crashes[-1].reason)
    silence_warnings()
    results: list[Calibration | Exception] = []
    _process.call_in_thread(lambda: results.append(_process.paused(_measure_and_check, api)))
    if isinstance(result := results[0], Calibration):
        return result
    if is_debugging():
        raise result
    return Calibration(None, explain_with_place(result))


def _measure_and_check(api: Api) -> Calibration | Exception:
    """Measure torch's layout until one passes the check, a few times at most."""
    failure = ""
    try:
        maker = ProbeMaker(api)
        for _ in range(MEASUREMENTS):
            try:
                layout = LayoutMeasurer(maker).measure()
                check(maker, layout)
                return Calibration(layout)
            except LayoutMismatch as error:
                failure = str(error)
    except Exception as error:  # no code of the user's runs here
        return error
    return Calibration(None, failure[:MAX_REASON_CHARACTERS])
