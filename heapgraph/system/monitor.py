"""The one thread that heapgraph keeps in a job, to wait for timers, signals and forked children.

It is a native thread, which Python knows of only for the moment in which it steps its tasks. So
`threading` does not list it, gevent cannot turn it into a greenlet, and no snapshot shows it.
"""

from __future__ import annotations

import atexit
import os
import sys
from _thread import RLock
from time import monotonic

from heapgraph._failures import is_debugging, traceback_of
from heapgraph._guard import Hidden, guarded
from heapgraph.capture import _walker
from heapgraph.capture.log import ERROR, WARNING, forget_dummy_thread, log

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    T = TypeVar("T")

NEVER = float("inf")
RETRY_SECONDS = 10.0
# Python warns of the first two in a process that has threads, and the kernel refuses the others.
SINGLE_THREADED_CALLS = {"fork", "forkpty", "unshare", "setns"}


class Task(Hidden):
    """Something that the monitor looks after, until it `is_done`."""

    is_done = False
    is_awaited = False  # by the process, before it exits

    def step(self) -> float:
        """Do what is due, without waiting. Returns the seconds until the next step is."""
        raise NotImplementedError

    def wait(self) -> None:
        """Sleep until the next step of a task that is awaited."""
        raise NotImplementedError


def at_threading_shutdown(function: Callable[[], object]) -> bool:
    """Have a function called at the end of a worker of multiprocessing, which skips atexit.

    Returns False if it is too early or too late for that.
    """
    threading = sys.modules.get("threading")
    if threading is None or vars(threading).get("_SHUTTING_DOWN", True):
        return False
    vars(threading)["_register_atexit"](function)
    return True


class _Call(Hidden):
    """The argument of a call from C. A snapshot would show a closure there as a native root."""

    def __init__(self, function: Callable[[], object]) -> None:
        self.function = function
        self.deferred: list[Callable[[], object]] = []


class Monitor(Hidden):
    """Steps tasks, on its own thread or on one that waits for them."""

    def __init__(self) -> None:
        self._tick = guarded(self._step_all)
        self._has_hooks = self._is_awaiting = False
        self._reset()

    def _reset(self) -> None:
        """Start afresh, as a forked worker must: its parent's tasks are not its own."""
        self._lock, self._ticking = RLock(), RLock()
        self._tasks: list[Task] = []
        self._deferred: list[Callable[[], object]] = []
        self._is_running = self._is_closed = False
        self._depth = 0

    def exclusively(self, function: Callable[[], T]) -> T:
        """Call a function that no step, signal handler or collection interrupts.

        It must not wait for anything that the job's threads may hold, such as a lock of `logging`.
        It leaves such things to `afterwards`.
        """
        call = _Call(function)
        try:
            result: T = _walker.paused(_call_on_monitor, call)
        finally:
            self._call_each(call.deferred)
        return result

    def call_locked(self, call: _Call) -> Any:
        """Do the part of `exclusively` in which the collector is paused."""
        with _walker.HeldSignals(), self._lock:
            self._depth += 1
            try:
                return call.function()
            finally:
                self._depth -= 1
                if not self._depth:
                    call.deferred, self._deferred = self._deferred, []

    def alone(self, function: Callable[[], object]) -> None:
        """Call a function while every other thread is stopped. It may wait for tasks."""
        with self._lock, _walker.StoppedThreads():
            function()

    def _call_each(self, functions: list[Callable[[], object]]) -> None:
        """Call them all, even if one raises."""
        if functions:
            try:
                functions[0]()
            finally:
                forget_dummy_thread()
                self._call_each(functions[1:])

    def afterwards(self, function: Callable[[], object]) -> None:
        """Have this thread call a function as soon as it is outside `exclusively`."""
        self.exclusively(lambda: self._deferred.append(function))

    def add(self, task: Task, seconds: float) -> bool:
        """Have a task stepped after so long. Returns False if there is no thread to do that."""

        def add() -> bool:
            self._install_hooks(task)
            self._tasks = [each for each in self._tasks if each is not task] + [task]
            self._is_running = not self._is_closed and _walker.start_monitor(self._tick)
            _walker.wake_monitor(seconds)
            return self._is_running

        return self.exclusively(add)

    def wake(self) -> None:
        """Have every task stepped now, since one has something new to do."""
        _walker.wake_monitor(0)

    def _step(self, tasks: list[Task]) -> float:
        delays = [task.step() for task in tasks if not task.is_done]
        self._tasks = [task for task in self._tasks if not task.is_done]
        return min(delays, default=NEVER)

    def _step_all(self) -> float:
        try:
            with self._ticking:
                return self.exclusively(lambda: self._step(self._tasks))
        except Exception as error:
            if isinstance(error, MemoryError | SystemError) or is_debugging():
                raise
            log.emit(ERROR, f"its thread failed, and goes on:\n{traceback_of(error)}")
            return RETRY_SECONDS

    def drive(self, task: Task, deadline: float = NEVER) -> None:
        """Step a task on this thread until it is done."""
        while not task.is_done and monotonic() < deadline:
            task.wait()
            self.exclusively(lambda: self._step([task]))

    @guarded
    def await_all(self, seconds: float = NEVER) -> None:
        """Wait for the tasks that are awaited, for at most so long."""
        deadline = monotonic() + seconds
        for task in self.exclusively(lambda: [each for each in self._tasks if each.is_awaited]):
            self.drive(task, deadline)

    def _await_at_exit(self) -> None:
        """Wait for the tasks, and for the callbacks that the monitor's thread is still calling."""
        self.await_all()
        with self._ticking:
            self.await_all()

    def await_at_end_of_worker(self) -> None:
        """Have a worker of multiprocessing wait for its tasks, as any other process does."""
        self._is_awaiting = self._is_awaiting or at_threading_shutdown(self._await_at_exit)

    def _install_hooks(self, task: Task) -> None:
        if task.is_awaited:
            self.await_at_end_of_worker()
        if not self._has_hooks:
            self._has_hooks = True
            atexit.register(self.close)
            if os.name == "posix":
                self._make_way_for_system_calls()

    def _make_way_for_system_calls(self) -> None:
        os.register_at_fork(after_in_child=_walker.Uninterrupted(self._reset))
        rest, go_on = _walker.Uninterrupted(self._rest), _walker.Uninterrupted(self._go_on)
        calls = vars(sys.modules["posix"])  # as they are, whatever gevent has put in `os`
        for name in calls.keys() & SINGLE_THREADED_CALLS:
            _walker.intercept(calls[name], rest, go_on, True)
        for name in ("execv", "execve"):  # the next program would find a child that is not its own
            _walker.intercept(calls[name], lambda *_: self.await_all(), None)

    def _rest(self, *_: object) -> None:
        if self._is_running:
            _walker.stop_monitor()

    def _go_on(self, result: object, *_: object) -> object:
        self._is_running = self._is_running and _walker.start_monitor(self._tick)
        return result

    def close(self) -> None:
        """Finish what is awaited, and end the thread before the interpreter does."""
        try:
            self._await_at_exit()
        finally:
            self._is_running, self._is_closed = False, True
            _walker.stop_monitor()


def _call_on_monitor(call: _Call) -> Any:
    return MONITOR.call_locked(call)


MONITOR = Monitor()


def log_warning(text: str) -> None:
    """Log a line as soon as that is safe, which it is not inside `Monitor.exclusively`."""
    MONITOR.afterwards(lambda: log.emit(WARNING, text))


def log_error(text: str) -> None:
    MONITOR.afterwards(lambda: log.emit(ERROR, text))
