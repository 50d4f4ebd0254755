"""Waits for the target's reply to a request, for a bounded time, and trusts nothing in it."""

import json
import os
import time
from pathlib import Path

from heapgraph._wording import printable
from heapgraph.graph.file import SUFFIX
from heapgraph.jobs.attach.errors import AttachError
from heapgraph.jobs.attach.folder import RequestFolder
from heapgraph.system.procfs import exec_fingerprint, read_status, threads_of
from heapgraph.system.remote import cpu_seconds_of, is_alive

POLL_SECONDS = 0.02
# What each stage may take beyond the timeout. The target gives its child an hour.
STAGE_SECONDS = {"importing": 60.0, "saving": 3700.0}
# A main thread that has slept or run for this long is past the code that starts the new thread.
STARTER_SECONDS = 0.5
MAX_ERROR_WIDTH = 1000


class ReplyWaiter:
    """Follows one request to its end. Make it before the script is sent."""

    def __init__(self, pid: int, folder: RequestFolder, timeout: float) -> None:
        self._pid, self._folder, self._timeout = pid, folder, timeout
        self.deadline = time.monotonic() + timeout
        self._program, self._earlier_threads = exec_fingerprint(pid), threads_of(pid)
        # In another namespace, the ids that the target reports are not those that we see.
        self._shares_ids = len(read_status(pid).get("NSpid", "").split()) == 1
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
            was_alive, was_working = self._runs_same_program(), self._is_working()
            names = self._folder.list_names()
            if (path := self._read_reply(names, output)) is not None:
                return path
            if not was_alive:
                raise ProcessLookupError
            if not names:
                raise self._make_error("the request was overdue, or its folder was deleted")
            if not self._follow_status(names) and not was_working:
                raise self._make_error(f"its thread ended without an answer, while {self._stage}")
            if not self._process_state().startswith("T"):
                last_running = time.monotonic()
            elif time.monotonic() > last_running + self._timeout:
                raise self._make_error("it was suspended meanwhile, and needs SIGCONT")
            if time.monotonic() > self.deadline + STAGE_SECONDS[self._stage]:
                raise self._make_error(
                    f"it is still {self._stage} after "
                    f"{self._timeout + STAGE_SECONDS[self._stage]:g} s. Another thread may be "
                    "holding the GIL or an import's lock. Raise --timeout to wait longer"
                )
            time.sleep(POLL_SECONDS)

    def _wait_for_claim(self, is_injected: bool) -> None:
        """Wait until the target claims the request. Withdraw it and raise if it does not."""
        cpu_at_start, last_hopeful = cpu_seconds_of(self._pid), time.monotonic()
        while "request" in self._folder.list_names():
            if not self._runs_same_program():
                raise ProcessLookupError
            has_run = cpu_seconds_of(self._pid) > cpu_at_start + STARTER_SECONDS
            is_past_starter = is_injected and (has_run or self._process_state().startswith("S"))
            has_no_thread = is_past_starter and threads_of(self._pid) <= self._earlier_threads
            if not has_no_thread:
                last_hopeful = time.monotonic()
            if time.monotonic() > min(self.deadline, last_hopeful + STARTER_SECONDS):
                if not self._folder.withdraw():
                    return
                if has_no_thread:
                    raise self._make_error(
                        "it has no room for a new thread; see its limits on processes and address "
                        "space. Otherwise it is exiting, or a security rule keeps it from running "
                        f"a script or using {self._folder.path.parent}"
                    )
                raise TimeoutError("native code keeps Python from running")
            time.sleep(POLL_SECONDS)

    def _process_state(self) -> str:
        return read_status(self._pid).get("State", "")

    def _runs_same_program(self) -> bool:
        return is_alive(self._pid) and exec_fingerprint(self._pid) == self._program

    def _is_working(self) -> bool:
        """Return whether any thread that the target has reported may still be running."""
        is_known = self._shares_ids and self._threads
        return not is_known or not self._threads.isdisjoint(threads_of(self._pid))

    def _follow_status(self, names: list[str]) -> bool:
        """Read the stage and threads from the status file's name; return whether they changed."""
        before = self._stage, self._threads
        for stage, *threads in (name.split(" ") for name in names):
            if stage in STAGE_SECONDS:
                self._stage, self._threads = stage, set(threads)
        return (self._stage, self._threads) != before

    def _read_reply(self, names: list[str], output: Path) -> str | None:
        """Return the saved file's path, or None if there is no reply yet. Raises at a failure."""
        try:
            if "answer" in names:
                return self._parse_answer(self._folder.read("answer"), output)
            if "refusal" in names:
                raise self._make_error(self._folder.read("refusal"))
        except (OSError, ValueError, RecursionError) as error:
            why = printable(getattr(error, "strerror", None) or str(error))
            raise AttachError(f"the answer of process {self._pid} is invalid: {why}") from None
        for name in names:
            if name.startswith("failed "):
                raise self._make_error(name.removeprefix("failed "))
        return None

    def _parse_answer(self, text: str, output: Path) -> str:
        """Return the path in the target's JSON answer, if it is one that was asked for."""
        match json.loads(text):
            case {"error": str(why)}:
                raise self._make_error(why)
            case {"path": str(path)} if output.name.endswith(SUFFIX) and path == str(output):
                return path
            case {"path": str(path)} if os.path.dirname(path) == str(output):
                if (name := os.path.basename(path)).isprintable() and name.endswith(SUFFIX):
                    return path
        raise ValueError("it does not name the file that was asked for")

    def _make_error(self, why: str) -> AttachError:
        text = printable(why, MAX_ERROR_WIDTH)
        return AttachError(f"process {self._pid} could not save a snapshot: {text}")
