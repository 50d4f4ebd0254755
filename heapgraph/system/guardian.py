"""A small process in the group of a program that the command has started. See `relay.py`.

It is run as a script with every signal blocked, and imports nothing of heapgraph's. Its stdin gives
the program's pid, and then numbers of signals; for each it answers whether it has had that signal
too. If its stdin ends, the command has been killed, so it kills the program and all below it.
"""

import glob
import os
import signal
import sys
import time

NO_SIGNAL = 0
STRAGGLER_SECONDS = 0.05  # a scheduler signals a job's processes one after another


def has_received(number: int) -> bool:
    """Return whether a signal has come since this was last asked."""
    time.sleep(STRAGGLER_SECONDS)
    if is_pending := number in signal.sigpending():
        signal.sigwait([number])
    return is_pending


def send(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except OSError:  # it has ended
        return


def children_of(pid: int) -> list[int]:
    children: list[int] = []
    for path in glob.glob(f"/proc/{pid}/task/*/children"):
        try:
            with open(path) as stream:
                children += map(int, stream.read().split())
        except OSError:  # the thread has ended
            continue
    return children


def start_time(pid: int) -> list[bytes]:
    """Return the field of a process's `stat` that has its start; none if that cannot be read."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stream:
            return stream.read().rpartition(b")")[2].split()[19:20]
    except OSError:
        return []


def kill_with_descendants(pid: int) -> None:
    """Kill a process and those below it. Each is stopped first, so that it starts no more.

    All are listed before any is stopped. If the command is still exiting, a stopped member makes
    the kernel hang up on the orphaned group, and the children of those that die can't be found.
    """
    found = [pid]
    for number in (NO_SIGNAL, signal.SIGSTOP):
        for each in found:
            send(each, number)
            found += set(children_of(each)).difference(found)
    for each in reversed(found):
        send(each, signal.SIGKILL)


def serve() -> None:
    """Answer the command's questions until it has gone, and then kill the program."""
    if first := sys.stdin.readline():
        pid = int(first)
        started = start_time(pid)
        try:
            while line := sys.stdin.readline():
                os.write(sys.stdout.fileno(), b"y" if has_received(int(line)) else b"n")
        finally:
            if start_time(pid) == started:  # or the program has ended, and this is another
                kill_with_descendants(pid)


if __name__ == "__main__":
    serve()
