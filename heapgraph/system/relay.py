"""Runs a program as a child that gets each signal once, as if it had this process's pid.

The two share a process group, so that the program has the terminal. A signal to the group reaches
the program by itself, and one to this process must be passed on. Nothing in a signal says which it
was, so a third member of the group is asked whether it has had the signal too.
"""

import ctypes
import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from heapgraph.system.procfs import Stat, children_of, read_stat

PR_SET_CHILD_SUBREAPER = 36
RELAYED = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
MAX_SIGNALS = 256  # that are read at once


def _start_guardian() -> subprocess.Popen[bytes]:
    """Start `guardian.py`, under a command line that a `pkill -f` for this one does not match."""
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        return subprocess.Popen(
            [sys.executable, "-I", "-S", "guardian.py"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=os.path.dirname(__file__),
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


@contextmanager
def _signals_in_pipe() -> Iterator[int]:
    """Yield a descriptor that has a byte for each signal to pass on, and for each SIGCHLD."""
    # One that is ignored stays so, for the program to inherit.
    numbers = [signal.Signals[name] for name in RELAYED]
    numbers = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    with ExitStack() as stack:
        reader, writer = os.pipe()
        stack.callback(os.close, reader)
        stack.callback(os.close, writer)
        os.set_blocking(writer, False)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer))
        for number in [*numbers, signal.SIGCHLD]:
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: None))
        yield reader


@contextmanager
def _adopting_orphans() -> Iterator[None]:
    """Become the parent of any descendant that loses its own, on Linux."""

    def adopt(is_on: bool) -> None:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (is_on, 0, 0, 0)))

    adopt(True)
    try:
        yield
    finally:
        adopt(False)


class RelayedChild:
    """A child process, and the signals that have come for it. `relayed_child` makes one."""

    def __init__(
        self,
        process: subprocess.Popen[bytes],
        guardian: subprocess.Popen[bytes],
        signals: int,
        strangers: set[int],
    ) -> None:
        self.process, self._guardian, self._signals = process, guardian, signals
        self.received: list[int] = []
        self._tell_guardian(process.pid)
        self._strangers = strangers  # the children that this process had before

    def orphans(self) -> dict[int, Stat]:
        """Find all the processes that this one has adopted. Ended ones are reaped."""
        found = {}
        for pid in set(children_of(os.getpid())) - self._strangers - {self.process.pid}:
            if not os.waitpid(pid, os.WNOHANG)[0] and (stat := read_stat(pid)) is not None:
                found[pid] = stat
        return found

    def _tell_guardian(self, number: int) -> None:
        assert self._guardian.stdin is not None
        with suppress(BrokenPipeError):  # someone has killed it
            self._guardian.stdin.write(b"%d\n" % number)

    def _has_reached_group(self, number: int) -> bool:
        assert self._guardian.stdout is not None
        self._tell_guardian(number)
        return self._guardian.stdout.read(1) == b"y"

    def _has_left_group(self) -> bool:
        return self.process.poll() is None and os.getpgid(self.process.pid) != os.getpgrp()

    def wait(self, seconds: float) -> bool:
        """Sleep for at most `seconds`, and pass on any signals. Returns whether the child runs."""
        if select.select([self._signals], [], [], max(seconds, 0))[0]:
            # `timeout` signals its child and then the group, which is one signal.
            for number in dict.fromkeys(os.read(self._signals, MAX_SIGNALS)):
                if number != signal.SIGCHLD:
                    self.received.append(number)
                    if not self._has_reached_group(number) or self._has_left_group():
                        self.process.send_signal(number)
        return self.process.poll() is None


@contextmanager
def relayed_child(
    command: list[str], variables: dict[str, str], stdout: int | None
) -> Iterator[RelayedChild]:
    """Start a program. It is killed with its descendants if the caller is."""
    with _start_guardian() as guardian, _signals_in_pipe() as signals, _adopting_orphans():
        strangers = set(children_of(os.getpid()))
        process = subprocess.Popen(command, env=variables, stdout=stdout, close_fds=False)
        child = RelayedChild(process, guardian, signals, strangers)
        try:
            yield child
        except Exception:  # the command's own failure must not end the program
            while child.wait(1):
                pass
            raise
        finally:
            if process.poll() is not None:
                guardian.kill()  # before the pid can be another process's
