"""Saves a snapshot on SIGTERM, after which the signal has its usual effect.

Programs and libraries decide what to do by the handler that they find, so they must not find this
one. It stands behind `signal.signal` and `signal.getsignal`, which set and give only the program's.

Where the program has no handler, `_sigterm` makes sure that the process ends even if native code
never lets Python run.
"""

import os
import signal
import sys
from concurrent.futures import Future, wait
from pathlib import Path
from types import FrameType
from typing import Any

from heapgraph._guard import Suspension, guarded_with_exit
from heapgraph.jobs import _sigterm
from heapgraph.jobs.recorder import Recorder
from heapgraph.jobs.stalls import STALLS

# Slurm and Kubernetes allow 30 s. A child that takes longer goes on by itself, if it is let.
SECONDS_TO_START, SECONDS_TO_SAVE = 3, 20
SIGTERM = int(signal.SIGTERM)


class Termination:
    """Make one in a process, on its main thread. In a forked child it only passes the signal on."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._pid = recorder, os.getpid()
        self._late: Future[Path] | None = None
        module = vars(sys.modules["_signal"])  # which `signal` looks into at each call
        self._set, self._get = module["signal"], module["getsignal"]
        self._handler = guarded_with_exit(self._handle)
        self._programs = self._get(SIGTERM)
        module.update(signal=self._set_for_program, getsignal=self._get_for_program)
        if self._programs is not None:  # else it is native code's
            self._set_for_program(SIGTERM, self._programs)
        STALLS.watch(SIGTERM, self._answer_late)

    def _get_for_program(self, number: int, /) -> Any:
        found = self._get(number)
        return self._programs if found is self._handler else found

    def _set_for_program(self, number: int, handler: Any, /) -> Any:
        previous = self._get_for_program(number)
        self._set(number, handler)
        if number == SIGTERM and os.getpid() == self._pid and handler != signal.SIG_IGN:
            self._programs = handler
            self._set(SIGTERM, self._handler)
            if not callable(handler) and not _sigterm.defer(SECONDS_TO_START):
                self._set(SIGTERM, handler)
        return previous

    def _start_saving(self) -> Future[Path] | None:
        if os.getpid() != self._pid:
            return None
        if _sigterm.is_due():
            _sigterm.end_in(SECONDS_TO_SAVE)
        return self._recorder.save_in_background("sigterm")

    def _end_after(self, future: Future[Path] | None) -> None:
        try:
            if future is not None:
                wait([future], SECONDS_TO_SAVE)
        finally:
            os.kill(os.getpid(), SIGTERM)

    def _answer_late(self) -> None:
        """On another thread, since the main one is stuck in native code."""
        self._late = Future()  # the main thread may wake before the real one is made
        answer = self._start_saving()
        self._late = self._late and answer
        if _sigterm.is_due():
            self._end_after(answer)

    def _handle(self, outside: Suspension, number: int, frame: FrameType | None) -> None:
        STALLS.acknowledge(number)
        late, self._late = self._late, None
        handler, future = self._programs, None
        try:
            future = late or self._start_saving()
        finally:  # whatever becomes of the snapshot, as under gevent
            if callable(handler):
                outside(handler, number, frame)
            else:
                self._set(SIGTERM, handler)
                self._end_after(future)
