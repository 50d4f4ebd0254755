"""Says what became of a job's snapshots, in a way that cannot fail or disturb the job."""

from __future__ import annotations

import os
import sys
from os import close, fstat, write

from heapgraph._failures import explain, is_users
from heapgraph._guard import Hidden
from heapgraph.capture.monitor import MONITOR, forget_dummy_thread

LOGGER = "heapgraph.jobs"
WARNING, ERROR = 30, 40  # as `logging` has them
STDERR = 2


def _identity_of_stderr() -> tuple[int, int] | None:
    try:
        status = fstat(STDERR)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def append_line(path: str, text: str) -> None:
    """Add a line to a file that only its owner can read. Raises OSError."""
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o600)
    try:
        write(descriptor, os.fsencode(f"{text}\n"))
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

    def warning(self, text: str) -> None:
        MONITOR.afterwards(lambda: self._emit(WARNING, f"heapgraph: {text}"))

    def error(self, text: str) -> None:
        MONITOR.afterwards(lambda: self._emit(ERROR, f"heapgraph: {text}"))

    def _emit(self, level: int, text: str) -> None:
        """Try each place in turn, and say in the next why the last one failed."""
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
        logger_class = getattr(sys.modules.get("logging"), "Logger", None)
        loggers = getattr(getattr(logger_class, "manager", None), "loggerDict", {})
        return bool(getattr(loggers.get(LOGGER), "handlers", None))

    def _to_logger(self, level: int, text: str) -> bool:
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
        write(STDERR, os.fsencode(f"{text}\n"))
        return True

    def _to_file(self, level: int, text: str) -> bool:
        if self._directory is not None:
            name = "workers.log" if self._is_quiet else "job.log"
            append_line(os.path.join(self._directory, name), text)
        return self._directory is not None


log = Log()
