"""Learns the layout of the running torch, once for the life of the process.

Measuring makes tensors, and would crash on a torch that is too different. So it is done in a forked
child, of which only numbers come back.
"""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

from heapgraph._failures import LONGEST_REASON, explain_with_place, is_debugging
from heapgraph._guard import Hidden
from heapgraph.adapters.torch.api import Api
from heapgraph.adapters.torch.direct.check import check
from heapgraph.adapters.torch.direct.layout import Layout
from heapgraph.adapters.torch.direct.measuring import Measurer
from heapgraph.adapters.torch.direct.probes import Maker, Mismatch
from heapgraph.capture import _walker
from heapgraph.capture.attempts import Attempt, CannotFork, ChildError, Stage
from heapgraph.capture.child import ForkedWork
from heapgraph.capture.reading import silence_warnings

SECONDS = 60
MOST_CRASHES = 2
MEASUREMENTS = 3  # since a stale word can pass for a field in all of one's probes


class Calibration(NamedTuple):
    """A checked layout; or else none, and the reason if the user should hear it."""

    layout: Layout | None
    failure: str = ""


class _Kept(Hidden):
    calibration: Calibration | None = None


KEPT = _Kept()


def start_calibrating(api: Api) -> ForkedWork[Calibration] | None:
    """A child that measures while the caller does other work, if one is needed and can be had."""
    if KEPT.calibration is None and not api.is_being_imported():
        with suppress(CannotFork):  # `calibrate` will meet that again
            return ForkedWork(partial(_in_child, api), SECONDS)
    return None


def calibrate(
    api: Api, attempt: Attempt | None, started: ForkedWork[Calibration] | None = None
) -> Calibration:
    """The calibration of this torch.

    A child, which passes its attempt, forks one too: a census would find the probes' remains.
    """
    if KEPT.calibration is not None and started is None:
        return KEPT.calibration
    if api.is_being_imported():
        return Calibration(None)
    if attempt is not None:
        attempt.enter(Stage.CALIBRATING)
    try:
        KEPT.calibration = (started or ForkedWork(partial(_in_child, api), SECONDS)).result()
    except CannotFork:
        return Calibration(None)
    except ChildError as error:  # each child stalled, perhaps on a lock that this thread holds
        if is_debugging():
            raise
        return Calibration(None, str(error))
    finally:
        if attempt is not None:
            attempt.enter(Stage.READING)
    return KEPT.calibration


def keep_for_later(started: ForkedWork[Calibration]) -> None:
    """Collect a calibration that nothing needs yet. It gets no second try."""
    with suppress(ChildError):  # the snapshot that needs it will try again, and say why it fails
        KEPT.calibration = started.result(retries=False)


def _in_child(api: Api, attempt: Attempt) -> Calibration:
    """Measure in a new thread, since this one may be under no_grad, a fake mode or hooks."""
    crashes = [failure for failure in attempt.failures.all if not failure.has_stalled]
    if len(crashes) >= MOST_CRASHES:
        return Calibration(None, crashes[-1].reason)
    silence_warnings()
    results: list[Calibration | Exception] = []
    _walker.call_in_thread(lambda: results.append(_walker.paused(_measure_and_check, api)))
    if isinstance(result := results[0], Calibration):
        return result
    if is_debugging():
        raise result
    return Calibration(None, explain_with_place(result))


def _measure_and_check(api: Api) -> Calibration | Exception:
    failure = ""
    try:
        maker = Maker(api)
        for _ in range(MEASUREMENTS):
            try:
                layout = Measurer(maker).measure()
                check(maker, layout)
                return Calibration(layout)
            except Mismatch as error:
                failure = str(error)
    except Exception as error:  # no code of the user's runs here
        return error
    return Calibration(None, failure[:LONGEST_REASON])
