"""Captures a job and writes its file. This is the side of `recorder.py` that needs numpy."""

import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path

from heapgraph._background import graph_to_save
from heapgraph._failures import explain
from heapgraph.adapters.out_of_memory import out_of_memory_in
from heapgraph.adapters.registry import failed_request
from heapgraph.capture.attempts import Attempt, Stage
from heapgraph.graph import file
from heapgraph.graph.arrays import FailedRequest, Graph
from heapgraph.jobs.failure import Unwound, as_running, being_caught, uncaught
from heapgraph.jobs.oom import calling_frame
from heapgraph.jobs.recorder import Order, Saving
from heapgraph.jobs.workers import remove_ended_workers
from heapgraph.timelines import digests


def _name_script_again() -> None:
    """Put back `__main__.__file__`, which Python deletes once a script has run."""
    namespace = getattr(sys.modules.get("__main__"), "__dict__", {})
    if type(script := namespace.get("__loader__")) is SourceFileLoader:
        namespace.setdefault("__file__", script.path)


def _frames_left(order: Order) -> Unwound | None:
    if order.error is None:
        return None
    if order.is_uncaught:
        return uncaught(order.error)
    frame = calling_frame()
    return None if frame is None else being_caught(frame)


def _request_of(order: Order) -> FailedRequest | None:
    if order.request is not None:
        return FailedRequest(*order.request)
    cause = out_of_memory_in(order.error)
    return None if cause is None else failed_request(cause)


def _tidy_directory(order: Order, directory: Path) -> list[str]:
    """Keep the digest of a file that is to go, and delete ended workers' files. Returns errors."""
    problems = []
    if order.digest_to_keep is not None:
        path, digest = order.digest_to_keep
        try:
            digests.append(Path(path), digest)
        except OSError as error:
            problems.append(f"could not add a digest to {path}: {explain(error)}")
    if order.workers_to_keep is not None:
        problems += remove_ended_workers(directory, *order.workers_to_keep)
    return problems


def _capture(saving: Saving, attempt: Attempt | None) -> Graph:
    unwound, request = _frames_left(saving.order), _request_of(saving.order)
    graph = graph_to_save(attempt, saving.asked_at, redact=saving.redact)
    graph = graph if unwound is None else as_running(graph, unwound)
    return graph if request is None else request.noted_in(graph)


def write(saving: Saving, attempt: Attempt | None) -> tuple[str | None, list[str]]:
    """Write a snapshot's file. Returns its digest if one is wanted, and any errors to log."""
    if attempt is not None and (why := attempt.failures.reason_to_skip(Stage.SUMMING_UP)):
        return None, [f"could not finish up after saving {saving.path}: {why}"]
    path = Path(saving.path)
    path.parent.mkdir(parents=True, exist_ok=True)
    _name_script_again()
    graph = _capture(saving, attempt)
    file.save(graph, path, compress=saving.compress, temporary=Path(saving.temporary), private=True)
    if attempt is not None:
        attempt.enter(Stage.SUMMING_UP)
    problems = _tidy_directory(saving.order, path.parent)
    return digests.digest_of(graph) if saving.order.wants_digest else None, problems
