"""Asks another process for a snapshot, again if another try can cure its failure.

The process needs no heapgraph, and shares no directory with the command. It loads one library for a
moment, which forks. The child then asks the command for each module that it imports, and sends the
file back. All of that goes through one piece of shared memory: see csrc/system/attach.h.
"""

import marshal
import os
import sys
import time
from pathlib import Path
from typing import BinaryIO

from heapgraph._failures import PACKAGE, is_debugging
from heapgraph.jobs.attach import bootstrap, supplies
from heapgraph.jobs.attach.errors import INSTEAD, AttachError, cannot_save, check_descriptors
from heapgraph.jobs.attach.exchange import Exchange
from heapgraph.jobs.attach.output import output_file
from heapgraph.jobs.attach.routes import sent_request
from heapgraph.system._process import AttachRequest
from heapgraph.system.background import MAX_SECONDS
from heapgraph.system.family import lineage_of, outer_pids
from heapgraph.system.fork import STALL_SECONDS, Failure, Failures
from heapgraph.system.fork_safety import why_fork_is_unsafe
from heapgraph.system.gpus import MAX_PAUSE_SECONDS, GpuReading, has_cuda_driver
from heapgraph.system.procfs import own_descriptors
from heapgraph.system.remote import RunningProgram, is_alive, is_ending

RETRY_SECONDS = 0.25  # for the process to finish what was in the way


class TargetHasEnded(AttachError):
    """The process has ended, or has begun another program."""


def check_target(pid: int) -> None:
    """Raise AttachError if a pid is not that of a live process that could be attached to."""
    if sys.platform == "win32":
        raise AttachError("attach is not available on Windows")
    if not is_alive(pid):
        raise AttachError(f"there is no process {pid}")
    if pid == os.getpid():
        raise AttachError(f"process {pid} is this command itself")


class _SnapshotOrder:
    """One snapshot that is wanted of a process, and the attempts at it."""

    def __init__(self, pid: int, timeout: float, redact: bool, compress: bool) -> None:
        self._program, self._timeout = RunningProgram(pid), timeout
        self._options = {"redact": redact, "compress": compress}
        self._asked_at, self.failures = time.monotonic(), Failures()

    def _prepare(self, request: AttachRequest, deadline: float) -> None:
        """Fill in a request: the limits for the target, and the code and order for its child."""
        pid, failures = self._program.pid, self.failures.all
        order = self._options | {
            "folder": sys.modules[PACKAGE].__path__[0],
            "descriptors": own_descriptors(),
            "failures": [(e.stage, e.reason, e.is_transient, e.traceback) for e in failures],
            "seconds_since_asked": time.monotonic() - self._asked_at,
            "nvml_has_hung": GpuReading.is_backing_off(),
            "lineage": lineage_of(pid),
            "pids": outer_pids(pid),
        }
        request.prepare(
            marshal.dumps((supplies.code_of(bootstrap.__name__), order)),
            seconds_to_fork=deadline - time.monotonic(),
            seconds=MAX_SECONDS,
            patience=STALL_SECONDS[len(failures)],
            gpu_seconds=MAX_PAUSE_SECONDS if has_cuda_driver(pid) else 0,
        )

    def attempt(self, stream: BinaryIO) -> int | Failure:
        """Try once to get the file. Returns the process's rank, or what went wrong."""
        program, pid, deadline = self._program, self._program.pid, time.monotonic() + self._timeout
        if obstacle := why_fork_is_unsafe(pid):
            raise cannot_save(pid, obstacle)
        check_descriptors(pid)
        try:
            with sent_request(program, lambda new: self._prepare(new, deadline), deadline) as sent:
                outcome = Exchange(program, sent, stream, self._timeout).outcome(deadline)
        except ProcessLookupError:
            end = "began another program" if is_alive(pid) and not is_ending(pid) else "ended"
            raise TargetHasEnded(f"process {pid} {end} before it saved a snapshot") from None
        except TimeoutError as error:
            raise AttachError(
                f"process {pid} did not answer in {self._timeout:g} s: {error}. "
                f"Raise --timeout, or {INSTEAD}"
            ) from None
        if sent.request.has_waited_in_vain:
            GpuReading.back_off()
        return outcome


def request_snapshot(pid: int, output: Path, timeout: float, redact: bool, compress: bool) -> str:
    """Save a snapshot of a process, and return the file's path.

    `output` is an absolute path: a directory, or a file if it has the suffix of one.
    """
    order = _SnapshotOrder(pid, timeout, redact, compress)
    with output_file(output, pid) as file:
        while isinstance(outcome := order.attempt(file.stream), Failure):
            order.failures.all.append(outcome)
            if not order.failures.allow_retry():
                raise outcome.as_error() if is_debugging() else cannot_save(pid, outcome.reason)
            file.start_again()
            time.sleep(RETRY_SECONDS)
        return file.finish(outcome)
