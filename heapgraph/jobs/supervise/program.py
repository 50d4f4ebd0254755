"""Runs a program under watch, until it ends, is interrupted, or has had its time.

The program takes its own snapshots (`triggers/paced.py`). This side bounds the files, ends the
watch, and sees to it that what it has stopped is really gone.
"""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from heapgraph.jobs.run.launch import Program
from heapgraph.jobs.run.settings import VARIABLE, Settings
from heapgraph.jobs.supervise.files import WatchedFiles
from heapgraph.jobs.triggers.schedule import MAX_POLL
from heapgraph.system.cgroups import kill_count
from heapgraph.system.family import descendants_of, is_snapshot_child
from heapgraph.system.procfs import Stat, initial_variable_names, written_resident
from heapgraph.system.relay import RelayedChild, relayed_child

POLL_SECONDS, BRIEF_POLL_SECONDS = 0.5, 0.05
POLL_SHARE = 0.002  # of a core, that looking at a large job may take
NOTICE_SECONDS = 2 * MAX_POLL  # in which every process notices that the watch is over
MAX_WRITING_SECONDS = 600.0
GRACE_SECONDS = 10.0  # for the program to end after Ctrl-C or SIGTERM
ORPHAN_SECONDS = 2.0  # for its workers to follow it
KILL_MEMORY_SECONDS = 60.0  # for which a kill by the kernel explains a failure
STOPPING = (signal.SIGINT, signal.SIGTERM)


class Ending(NamedTuple):
    """How a watched program has ended."""

    status: int | None  # negative for a signal; None if it is still running
    was_stopped: bool  # by the user or by --for, so that its status is no failure of its own
    was_out_of_memory: bool  # the kernel has just killed a process for that
    resident: int  # of its largest process, when it was last seen
    pid: int  # of that process
    has_lost_worker: bool = False  # one of its processes has ended right after such a kill

    @property
    def has_failed(self) -> bool:
        return bool(self.status) and not self.was_stopped


class WatchedProgram:
    """A running program, with the processes below it and their files."""

    def __init__(self, child: RelayedChild, files: WatchedFiles, end_marker: Path) -> None:
        self.files, self._child, self._end_marker = files, child, end_marker
        self._pid = child.process.pid
        self._processes: list[int] = []  # that it has started, and those in their turn
        self._known: set[tuple[int, int]] = set()  # the same and the writers, with their starts
        self._writers = 0  # of snapshots
        self._largest = 0, self._pid  # the resident bytes and the pid
        self._kills, self._killed_at = kill_count(), -float("inf")
        self._has_terminated = self._has_lost_worker = False
        files.add_member(self._pid)

    def _look(self) -> None:
        """Update what is known of the job's processes, its files and the kernel's kills."""
        is_running, orphans = self._is_running(), self._child.orphans()
        alive = {pid: stat for pid, stat in orphans.items() if self._is_of_job(pid, stat)}
        roots = [pid for pid, stat in alive.items() if not is_snapshot_child(stat)]
        for pid in [*roots, self._pid] if is_running else roots:
            self.files.add_member(pid)
            alive |= descendants_of(pid)
        self._known = {(pid, stat.start_time) for pid, stat in alive.items()}
        has_one_ended = not alive.keys() >= set(self._processes)
        self._processes = [pid for pid, stat in alive.items() if not is_snapshot_child(stat)]
        self._writers = len(alive) - len(self._processes)
        if (kills := kill_count()) != self._kills:
            self._kills, self._killed_at = kills, time.monotonic()
        self._has_lost_worker |= has_one_ended and self._is_kill_recent()
        if is_running and not self._is_kill_recent():
            sizes = [(written_resident(pid), pid) for pid in (self._pid, *self._processes)]
            self._largest = max(sizes) if sizes[0][0] else self._largest
        self.files.update()

    def _is_of_job(self, pid: int, stat: Stat) -> bool:
        """Tell whether an adopted process is the program's, and not another's of this command."""
        is_known = is_snapshot_child(stat) or (pid, stat.start_time) in self._known
        return is_known or VARIABLE.encode() in (initial_variable_names(pid) or [])

    def _is_kill_recent(self) -> bool:
        return time.monotonic() - self._killed_at < KILL_MEMORY_SECONDS

    def _is_running(self) -> bool:
        return self._child.process.poll() is None

    def _interrupts(self) -> int:
        return self._child.received.count(signal.SIGINT)

    def _stop_count(self) -> int:
        return sum(number in STOPPING for number in self._child.received)

    def _wait_while(self, condition: Callable[[], object], seconds: float) -> None:
        """Look at the job often while a condition holds, for `seconds` or until told to stop."""
        deadline, stops = time.monotonic() + seconds, self._stop_count()
        while condition() and time.monotonic() < deadline and self._stop_count() == stops:
            self._child.wait(BRIEF_POLL_SECONDS)
            self._look()

    def watch(self, seconds: float, progress: Callable[[float, int], None]) -> Ending:
        """Follow the program until there is a verdict to give. It is stopped after `seconds`.

        `progress` is told the seconds so far and the number of snapshots.
        """
        began_at, pause = time.monotonic(), POLL_SECONDS
        while (left := began_at + seconds - time.monotonic()) > 0 and not self._interrupts():
            if not self._child.wait(min(pause, left)):
                break
            before = time.thread_time()
            self._look()
            pause = max(POLL_SECONDS, (time.thread_time() - before) / POLL_SHARE)
            progress(time.monotonic() - began_at, len(self.files.files))
        self._end_watch()
        if self._is_running() and self._interrupts() == 1:  # it may be saving a checkpoint
            self._wait_while(self._is_running, GRACE_SECONDS)
        if self._is_running() and self._interrupts() != 1:
            self._stop()
        if not self._is_running():
            self._clear_orphans()
        return self._ending()

    def await_files(self, ending: Ending) -> None:
        """Wait for the snapshots that are still being written, which may outlive the program."""
        self._wait_while(lambda: self._writers, MAX_WRITING_SECONDS)
        self.files.update()
        if ending.has_failed:
            self.files.end_at_failures()

    def _end_watch(self) -> None:
        """Tell every process to take its last snapshot, and give them the time to notice."""
        with suppress(OSError):  # without a directory there is nothing to wait for
            self._end_marker.touch()
        self._look()
        self._wait_while(lambda: self._is_running() or self._processes, NOTICE_SECONDS)

    def _signal_descendants(self, number: int) -> None:
        self._look()
        for pid in self._processes:
            with suppress(OSError):  # it has just ended
                if os.getsid(pid) == os.getsid(0):  # another session is meant to outlive it
                    os.kill(pid, number)

    def _stop(self) -> None:
        """End the program by SIGTERM, and by SIGKILL if it takes too long over that."""
        self._has_terminated = True
        self._child.process.terminate()
        self._wait_while(self._is_running, GRACE_SECONDS)
        self._look()
        self._child.process.kill()
        self._child.process.wait()

    def _clear_orphans(self) -> None:
        """End what a failed or stopped program has left running, before that prints any more."""
        self._look()
        if self._child.process.returncode or self._has_terminated or self._interrupts():
            self._signal_descendants(signal.SIGTERM)
            self._wait_while(lambda: self._processes, ORPHAN_SECONDS)
            self._signal_descendants(signal.SIGKILL)

    def _ending(self) -> Ending:
        """Describe how the program has ended, if it has."""
        status = self._child.process.poll()
        # Launchers and frameworks answer these signals with all kinds of status.
        was_stopped = self._has_terminated or self._stop_count() > 0
        was_killed = bool(status) and self._is_kill_recent()
        return Ending(status, was_stopped, was_killed, *self._largest, self._has_lost_worker)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Let Ctrl-C and SIGTERM end the command inside the block, if the program has ended."""
        numbers = () if self._is_running() else STOPPING
        handlers = {n: signal.signal(n, signal.default_int_handler) for n in numbers}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def outlast(self) -> None:
        """Wait for a program that has survived Ctrl-C. Another Ctrl-C stops it."""
        if self._is_running():
            while self._interrupts() == 1 and self._child.wait(POLL_SECONDS):
                pass
            if self._is_running():
                self._stop()
                self._clear_orphans()


@contextmanager
def watched_program(
    program: Program, settings: Settings, stdout: int | None
) -> Iterator[WatchedProgram]:
    """Start a program whose processes take their own snapshots. `stdout` replaces its own."""
    directory = Path(settings.directory)
    end_marker = directory / f".end-{os.urandom(8).hex()}"
    settings.began_at, settings.end_marker = time.monotonic(), str(end_marker)
    command, variables = program.command(settings)
    files = WatchedFiles(directory)
    try:
        with relayed_child(command, variables, stdout) as child:
            yield WatchedProgram(child, files, end_marker)
    finally:
        end_marker.unlink(missing_ok=True)
