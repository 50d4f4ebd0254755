"""Waits for the target's reply to a request, for a bounded time, and trusts nothing in it."""

import json
import os
import time
from pathlib import Path

from heapgraph._wording import printable
from heapgraph.graph.file import SUFFIX
from heapgraph.jobs.attach.errors import AttachError
from heapgraph.jobs.attach.folder import RequestFolder
from heapgraph.jobs.attach.target import (
    cpu_seconds_of,
    is_alive,
    program_of,
    status_of,
    threads_of,
)

POLL_SECONDS = 0.02
# What each stage may take beyond the timeout. The target gives its child an hour.
STAGE_SECONDS = {"importing": 60.0, "saving": 3700.0}
# A main thread that has slept or run for this long is past the code that starts the new thread.
STARTER_SECONDS = 0.5
MAX_ERROR_WIDTH = 1000


class Waiter:
    """Follows one request to its end. Make it before the script is sent."""

    def __init__(self, pid: int, folder: RequestFolder, timeout: float) -> None:
        self._pid, self._folder, self._timeout = pid, folder, timeout
        self.deadline = time.monotonic() + timeout
        self._program, self._earlier_threads = program_of(pid), threads_of(pid)
        # In another namespace, the ids that the target reports are not those in /proc.
        self._shares_ids = len(status_of(pid).get("NSpid", "").split()) == 1
        self._stage, self._threads = "importing", set[str]()

    def wait_for_path(self, output: Path, is_injected: bool) -> str:
        """Return the path of the saved file.

        Raises TimeoutError if the request was not claimed in time, ProcessLookupError if the
        process has ended, and AttachError for any other failure.
        """
        self._wait_for_claim(is_injected)
        last_running = time.monotonic()
        while True:
            # These come before the listing, since the target replies first and ends afterwards.
            was_alive, was_working = self._is_alive(), self._is_working()
            names = self._folder.list_names()
            if (path := self._read_reply(names, output)) is not None:
                return path
            if not was_alive:
                raise ProcessLookupError
            if not names:
                raise self._failure("the request was overdue, or its folder was deleted")
            if not self._follow_status(names) and not was_working:
                raise self._failure(f"its thread ended without an answer, while {self._stage}")
            if not self._state().startswith("T"):
                last_running = time.monotonic()
            elif time.monotonic() > last_running + self._timeout:
                raise self._failure("it was suspended meanwhile, and needs SIGCONT")
            if time.monotonic() > self.deadline + STAGE_SECONDS[self._stage]:
                raise self._failure(
                    f"it is still {self._stage} after "
                    f"{self._timeout + STAGE_SECONDS[self._stage]:g} s. Another thread may be "
                    "holding the GIL or an import's lock. Raise --timeout to wait longer"
                )
            time.sleep(POLL_SECONDS)

    def _wait_for_claim(self, is_injected: bool) -> None:
        cpu_at_start, last_hopeful = cpu_seconds_of(self._pid), time.monotonic()
        while "request" in self._folder.list_names():
            if not self._is_alive():
                raise ProcessLookupError
            has_run = cpu_seconds_of(self._pid) > cpu_at_start + STARTER_SECONDS
            is_past_starter = is_injected and (has_run or self._state().startswith("S"))
            has_no_thread = is_past_starter and threads_of(self._pid) <= self._earlier_threads
            if not has_no_thread:
                last_hopeful = time.monotonic()
            if time.monotonic() > min(self.deadline, last_hopeful + STARTER_SECONDS):
                if not self._folder.withdraw():
                    return
                if has_no_thread:
                    raise self._failure(
                        "it has no room for a new thread; see its limits on processes and address "
                        "space. Otherwise it is exiting, or a security rule keeps it from running "
                        f"a script or using {self._folder.path.parent}"
                    )
                raise TimeoutError("native code keeps Python from running")
            time.sleep(POLL_SECONDS)

    def _state(self) -> str:
        return status_of(self._pid).get("State", "")

    def _is_alive(self) -> bool:
        return is_alive(self._pid) and program_of(self._pid) == self._program

    def _is_working(self) -> bool:
        """Return False only if every thread that the target has reported has ended."""
        is_known = self._shares_ids and self._threads
        return not is_known or not self._threads.isdisjoint(threads_of(self._pid))

    def _follow_status(self, names: list[str]) -> bool:
        """Take the stage and threads from the status file's name; return whether they changed."""
        before = self._stage, self._threads
        for stage, *threads in (name.split(" ") for name in names):
            if stage in STAGE_SECONDS:
                self._stage, self._threads = stage, set(threads)
        return (self._stage, self._threads) != before

    def _read_reply(self, names: list[str], output: Path) -> str | None:
        """Return the path in the answer, or None if there is no reply yet."""
        try:
            if "answer" in names:
                return self._parse_answer(self._folder.read("answer"), output)
            if "refusal" in names:
                raise self._failure(self._folder.read("refusal"))
        except (OSError, ValueError, RecursionError) as error:
            why = printable(getattr(error, "strerror", None) or str(error))
            raise AttachError(f"the answer of process {self._pid} is invalid: {why}") from None
        for name in names:
            if name.startswith("failed "):
                raise self._failure(name.removeprefix("failed "))
        return None

    def _parse_answer(self, text: str, output: Path) -> str:
        match json.loads(text):
            case {"error": str(why)}:
                raise self._failure(why)
            case {"path": str(path)} if output.name.endswith(SUFFIX) and path == str(output):
                return path
            case {"path": str(path)} if os.path.dirname(path) == str(output):
                if (name := os.path.basename(path)).isprintable() and name.endswith(SUFFIX):
                    return path
        raise ValueError("it does not name the file that was asked for")

    def _failure(self, why: str) -> AttachError:
        text = printable(why, MAX_ERROR_WIDTH)
        return AttachError(f"process {self._pid} could not save a snapshot: {text}")
