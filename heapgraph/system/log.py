"""Says what became of a job's snapshots, in a way that cannot fail or disturb the job."""

from __future__ import annotations

import os
import sys
from os import close, fsencode, fstat, write
from os import open as open_descriptor
from os.path import join

from heapgraph._failures import explain, is_users
from heapgraph._guard import Hidden
from heapgraph.system.cpython import forget_dummy_thread, signal_module
from heapgraph.system.introspect import member

LOGGER = "heapgraph.jobs"
WARNING, ERROR = 30, 40  # as `logging` has them
STDERR = 2
APPENDING = os.O_WRONLY | os.O_APPEND | os.O_CREAT


def _write(descriptor: int, text: str) -> None:
    """Write a line. The program may have asked to be ended by SIGPIPE, but not for our lines."""
    if not hasattr(signal_module, "sigtimedwait"):
        write(descriptor, fsencode(f"{text}\n"))
        return
    blocked = signal_module.pthread_sigmask(signal_module.SIG_BLOCK, [signal_module.SIGPIPE])
    try:
        write(descriptor, fsencode(f"{text}\n"))
    except BrokenPipeError:
        signal_module.sigtimedwait([signal_module.SIGPIPE], 0)
        raise
    finally:
        signal_module.pthread_sigmask(signal_module.SIG_SETMASK, blocked)


def _identity_of_stderr() -> tuple[int, int] | None:
    """Return the device and inode that descriptor 2 has now, or None if it is closed."""
    try:
        status = fstat(STDERR)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _append_line(path: str, text: str) -> None:
    """Add a line to a file that only its owner can read. Raises OSError."""
    descriptor = open_descriptor(path, APPENDING, 0o600)
    try:
        _write(descriptor, text)
    finally:
        close(descriptor)


class Log(Hidden):
    """Passes messages to `logging`, or under `heapgraph run` writes them itself.

    There the job may not have imported `logging`, and its own handlers may write to its stdout.
    """

    def __init__(self) -> None:
        self._stderr = _identity_of_stderr()
        self._directory: str | None = None
        self._is_quiet = False

    def bypass_logging(self, directory: str, *, is_quiet: bool) -> None:
        """Write to stderr from now on; if quiet, write only errors, to a file in the directory."""
        self._directory, self._is_quiet = directory, is_quiet

    def emit(self, level: int, text: str) -> None:
        """Log a line to the first place that takes it: the logger, stderr or a file.

        If one fails, the line says why in the next.
        """
        text = f"heapgraph: {text}"
        places = [self._to_stderr, self._to_file]
        if self._wants_logging():
            places.insert(0, self._to_logger)
        elif self._is_quiet:
            places = places[::-1] if level >= ERROR else []
        for place in places:
            try:
                if place(level, text):
                    return
            except Exception as error:
                if is_users(error):
                    raise
                text += f" (and this could not be logged: {explain(error)})"

    def _wants_logging(self) -> bool:
        """Return whether to use the logger, which under `run` the job must have given a handler."""
        if self._directory is None:
            return True
        loggers = member("logging", "Logger", "manager", "loggerDict") or {}
        return bool(getattr(loggers.get(LOGGER), "handlers", None))

    def _to_logger(self, level: int, text: str) -> bool:
        """Pass a line to the logger `heapgraph.jobs`, and return True."""
        logger = sys.modules["logging"].getLogger(LOGGER)
        if logger.isEnabledFor(level):
            record = logger.makeRecord(LOGGER, level, __file__, 0, text, (), None)
            forget_dummy_thread()  # before a handler lets other threads run
            logger.handle(record)
        return True

    def _to_stderr(self, level: int, text: str) -> bool:
        """Write to stderr, unless the job has closed that and may have a file in its place."""
        if self._stderr is None or _identity_of_stderr() != self._stderr:
            return False
        _write(STDERR, text)
        return True

    def _to_file(self, level: int, text: str) -> bool:
        """Append a line to the job's log file. Returns False if there is no directory for one."""
        if self._directory is not None:
            name = "workers.log" if self._is_quiet else "job.log"
            _append_line(join(self._directory, name), text)
        return self._directory is not None


log = Log()
