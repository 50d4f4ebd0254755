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
from heapgraph.system import _process
from heapgraph.system.cpython import at_threading_shutdown, forget_dummy_thread
from heapgraph.system.log import ERROR, WARNING, log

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
    """Work that the monitor thread steps repeatedly, until it `is_done`."""

    is_done = False
    is_awaited = False  # by the process, before it exits

    def step(self) -> float:
        """Do what is due without waiting, and return the seconds until the next step."""
        raise NotImplementedError

    def wait(self) -> None:
        """Sleep until the next step is due. Only a task that `is_awaited` needs this."""
        raise NotImplementedError

    def wind_up(self) -> None:
        """Prepare for the end of the process. Only a task that puts work off needs this."""


class _LockedCall(Hidden):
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
        """Call a function while no task is stepped, and no signal handler or collection runs.

        It must not wait for anything that the job's threads may hold, such as a lock of `logging`.
        It leaves such things to `afterwards`.
        """
        call = _LockedCall(function)
        try:
            result: T = _process.paused(_call_on_monitor, call)
        finally:
            _call_each(call.deferred)
        return result

    def call_locked(self, call: _LockedCall) -> Any:
        """Run a call under the monitor's lock, with signals held. `exclusively` uses it."""
        with _process.HeldSignals(), self._lock:
            self._depth += 1
            try:
                return call.function()
            finally:
                self._depth -= 1
                if not self._depth:
                    call.deferred, self._deferred = self._deferred, []

    def alone(self, function: Callable[[], object]) -> None:
        """Call a function while every other thread is stopped. It may wait for tasks."""
        with self._lock, _process.StoppedThreads():
            function()

    def afterwards(self, function: Callable[[], object]) -> None:
        """Have this thread call a function as soon as it is outside `exclusively`."""
        self.exclusively(lambda: self._deferred.append(function))

    def add(self, task: Task, seconds: float) -> bool:
        """Have a task stepped after `seconds`. Returns False if there is no thread to do that."""

        def add() -> bool:
            self._install_hooks(task)
            self._tasks = [each for each in self._tasks if each is not task] + [task]
            self._is_running = not self._is_closed and _process.start_monitor(self._tick)
            _process.wake_monitor(seconds)
            return self._is_running

        return self.exclusively(add)

    def wake(self) -> None:
        """Have every task stepped now, since one has something new to do."""
        _process.wake_monitor(0)

    def _step(self, tasks: list[Task]) -> float:
        """Step some tasks once, and return the seconds until the next one is due."""
        delays = [task.step() for task in tasks if not task.is_done]
        self._tasks = [task for task in self._tasks if not task.is_done]
        return min(delays, default=NEVER)

    def _step_all(self) -> float:
        """Step all tasks on the monitor thread. A failure is logged, and they are tried again."""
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
        """Step the tasks that are awaited until they are done, for at most `seconds`."""
        deadline = monotonic() + seconds
        for task in self.exclusively(lambda: [each for each in self._tasks if each.is_awaited]):
            self.drive(task, deadline)

    def _before_exec(self, *_: object) -> None:
        """Finish all work, even what was put off, since the process is about to be replaced."""
        for task in self._tasks:
            task.wind_up()
        self.await_all()

    def _await_at_exit(self) -> None:
        """Wait for the tasks, and for the callbacks that the monitor's thread is still calling."""
        self.await_all()
        with self._ticking:
            self.await_all()

    def await_at_end_of_worker(self) -> None:
        """Have a worker of multiprocessing wait for its tasks, as any other process does."""
        self._is_awaiting = self._is_awaiting or at_threading_shutdown(self._await_at_exit)

    def _install_hooks(self, task: Task) -> None:
        """Make the process wait for its tasks at exit, and reset the monitor after a fork."""
        if task.is_awaited:
            self.await_at_end_of_worker()
        if not self._has_hooks:
            self._has_hooks = True
            atexit.register(self.close)
            if os.name == "posix":
                self._intercept_system_calls()

    def _intercept_system_calls(self) -> None:
        """Stop the monitor around calls that need a single thread, and finish before exec."""
        os.register_at_fork(after_in_child=_process.Uninterrupted(self._reset))
        rest, go_on = (
            _process.Uninterrupted(self._stop_thread_for_call),
            _process.Uninterrupted(self._restart_thread),
        )
        calls = vars(sys.modules["posix"])  # as they are, whatever gevent has put in `os`
        for name in calls.keys() & SINGLE_THREADED_CALLS:
            _process.intercept(calls[name], rest, go_on, True)
        for name in ("execv", "execve"):  # the next program would find a child that is not its own
            _process.intercept(calls[name], self._before_exec, None)

    def _stop_thread_for_call(self, *_: object) -> None:
        if self._is_running:
            _process.stop_monitor()

    def _restart_thread(self, result: object, *_: object) -> object:
        self._is_running = self._is_running and _process.start_monitor(self._tick)
        return result

    def close(self) -> None:
        """Finish what is awaited, and end the thread before the interpreter does."""
        try:
            self._await_at_exit()
        finally:
            self._is_running, self._is_closed = False, True
            _process.stop_monitor()


def _call_each(functions: list[Callable[[], object]]) -> None:
    """Call all the functions, and then raise the last exception if any of them has raised."""
    errors: list[BaseException] = []
    for function in functions:
        try:
            function()
        except BaseException as error:
            error.__context__ = errors.pop() if errors else error.__context__
            errors.append(error)
        forget_dummy_thread()
    if errors:
        raise errors.pop()


def _call_on_monitor(call: _LockedCall) -> Any:
    """Run a locked call. It is a plain function so that C holds no bound method."""
    return MONITOR.call_locked(call)


MONITOR = Monitor()


def log_warning(text: str) -> None:
    """Log a warning as soon as that is safe, which it is not inside `Monitor.exclusively`."""
    MONITOR.afterwards(lambda: log.emit(WARNING, text))


def log_error(text: str) -> None:
    MONITOR.afterwards(lambda: log.emit(ERROR, text))
