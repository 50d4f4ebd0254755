"""Adds to a diagnosis what only the command has seen: how the program ended."""

import signal
from dataclasses import replace

from heapgraph._wording import format_size
from heapgraph.jobs.supervise.program import Ending
from heapgraph.results.base import details_of
from heapgraph.results.diagnosis import (
    Diagnosis,
    Problem,
    ProblemDetails,
    ProblemKind,
    ProcessName,
)

LOST_WORKER = "The kernel has killed a process for lack of memory, possibly a worker of the job."


def with_remark(found: Diagnosis, sentence: str) -> Diagnosis:
    details = details_of(found)
    return replace(found, _details_=replace(details, remarks=[sentence, *details.remarks]))


def with_doubt(found: Diagnosis, sentence: str) -> Diagnosis:
    """Return a diagnosis whose first note is a sentence that rules out `healthy`."""
    if found.problems:  # beside which no doubt is shown
        return with_remark(found, sentence)
    details = details_of(found)
    return replace(found, _details_=replace(details, doubts=[sentence, *details.doubts]))


def _failure_sentence(status: int) -> str:
    if status > 0:
        return f"The program failed, with exit status {status}."
    names = {int(number): number.name for number in signal.Signals}
    return f"The program was killed by {names.get(-status, f'signal {-status}')}."


def _kill_problem(ending: Ending, name: str) -> Problem:
    """Describe a kill by the kernel, at which there can be no snapshot."""
    victim = "the program" if ending.status == -signal.SIGKILL else "a process"
    details = ProblemDetails(
        ProcessName(name, ending.pid, None),
        f"The kernel killed {victim} for lack of memory.",
        [f"The job's largest process had {format_size(ending.resident)} when last seen."],
    )
    kind = ProblemKind.OUT_OF_MEMORY
    return Problem(kind, "cpu", ending.resident, None, None, None, None, None, details)


def with_ending(found: Diagnosis, ending: Ending, name: str) -> Diagnosis:
    """Return a diagnosis that says so if the program has failed, or has outlived the watch."""
    if ending.has_lost_worker and not (ending.has_failed and ending.was_out_of_memory):
        found = with_doubt(found, LOST_WORKER)
    if ending.status is None:
        return with_remark(found, "The program is still running. Another Ctrl-C stops it.")
    if not ending.has_failed:
        return found
    sentence = _failure_sentence(ending.status)
    if ending.was_out_of_memory:
        found = replace(found, problems=[_kill_problem(ending, name), *found.problems])
    elif ending.status == -signal.SIGKILL:
        sentence += (
            f" It had {format_size(ending.resident)} in its largest process, and a scheduler may"
            " have found that too much memory."
        )
    return with_doubt(found, sentence)
