"""Captures a job and writes its file. This is the side of `recorder.py` that needs numpy."""

import math
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path

import numpy as np

from heapgraph._background import graph_to_save
from heapgraph._failures import explain
from heapgraph.adapters.out_of_memory import is_from_array_library, out_of_memory_in
from heapgraph.adapters.registry import failed_request
from heapgraph.capture.native.last_search import LastSearch
from heapgraph.graph import file, packing
from heapgraph.graph.arrays import FailedRequest, Graph
from heapgraph.jobs.failure import (
    UnwoundFrames,
    frames_of_caught_error,
    frames_of_uncaught_error,
    with_frames_running,
)
from heapgraph.jobs.recorder import PendingSnapshot, SnapshotRequest, Written
from heapgraph.jobs.triggers.oom import calling_frame
from heapgraph.jobs.workers import remove_ended_workers
from heapgraph.system.cgroups import capacity
from heapgraph.system.fork import Attempt, Stage
from heapgraph.system.introspect import namespace_of
from heapgraph.timelines import digests

MAX_FREE_SHARE = 0.1


def _restore_main_file() -> None:
    """Put back `__main__.__file__`, which Python deletes once a script has run."""
    namespace = getattr(sys.modules.get("__main__"), "__dict__", {})
    if type(script := namespace.get("__loader__")) is SourceFileLoader:
        namespace.setdefault("__file__", script.path)


def _frames_left(order: SnapshotRequest) -> UnwoundFrames | None:
    """Collect the frames that the order's exception has left, if it has one."""
    if order.error is None:
        return None
    if order.is_uncaught:
        return frames_of_uncaught_error(order.error)
    frame = calling_frame()
    return None if frame is None else frames_of_caught_error(frame)


def _host_request(error: BaseException) -> FailedRequest | None:
    """Describe the allocation of numpy's MemoryError, or of Python's, which gives no size."""
    shape, dtype = map(namespace_of(error).get, ("shape", "dtype"))
    if type(shape) is tuple and isinstance(dtype, np.dtype):
        return FailedRequest("cpu", math.prod(shape) * dtype.itemsize, capacity())
    return FailedRequest("cpu", 0, capacity()) if type(error) is MemoryError else None


def _failed_request_of(order: SnapshotRequest) -> FailedRequest | None:
    if order.request is not None:
        return FailedRequest(*order.request)
    cause = out_of_memory_in(order.error)
    return None if cause is None else failed_request(cause) or _host_request(cause)


def _request_on_fullest_gpu(graph: Graph) -> FailedRequest | None:
    """Put down to a GPU that is nearly full an error that names no device, as a driver's."""
    gpu = min(graph.facts.gpus, key=lambda each: each.free, default=None)
    if gpu is None or gpu.free > MAX_FREE_SHARE * gpu.total:
        return None
    return FailedRequest(gpu.device, 0, gpu.total, gpu.free)


def _tidy_directory(order: SnapshotRequest, directory: Path) -> list[str]:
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


def _capture(pending: PendingSnapshot, attempt: Attempt | None, last_search: LastSearch) -> Graph:
    """Capture the graph, with any exception's frames and failed allocation noted in it."""
    unwound, request = _frames_left(pending.order), _failed_request_of(pending.order)
    graph = graph_to_save(attempt, pending.asked_at, last_search, redact=pending.redact)
    graph = graph if unwound is None else with_frames_running(graph, unwound)
    cause = out_of_memory_in(pending.order.error)
    if request is None and cause is not None and is_from_array_library(cause):
        request = _request_on_fullest_gpu(graph)
    return graph if request is None else request.noted_in(graph)


def write(pending: PendingSnapshot, attempt: Attempt | None) -> Written:
    """Capture the job, and write the snapshot's file."""
    if attempt is not None and (why := attempt.failures.reason_to_skip(Stage.SUMMING_UP)):
        return None, b"", [f"could not finish up after saving {pending.path}: {why}"]
    path = Path(pending.path)
    path.parent.mkdir(parents=True, exist_ok=True)
    _restore_main_file()
    is_unmapped = attempt is not None and attempt.has_reclaimed  # like any large byte string
    last_search = LastSearch(b"" if is_unmapped else pending.order.last_search)
    graph = _capture(pending, attempt, last_search)
    level = packing.SMALL if pending.compress else packing.QUICK
    file.save(graph, path, level=level, temporary=Path(pending.temporary), private=True)
    if attempt is not None:
        attempt.enter(Stage.SUMMING_UP)
    problems = _tidy_directory(pending.order, path.parent)
    if not pending.order.is_repeated:
        return None, b"", problems
    return digests.digest_of(graph), last_search.packed, problems
