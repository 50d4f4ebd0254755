"""Runs a kernel on a second core."""

import _thread
import sys
from collections.abc import Callable
from typing import TypeVar

from heapgraph.graph.arrays import Graph

A = TypeVar("A")
B = TypeVar("B")

# Below this, as in a process that has only imported torch, a thread gains little.
MIN_EDGES = 3_000_000


def in_parallel(graph: Graph, first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    """Run two independent functions, on two threads if the graph is large, and return both results.

    The thread is a bare one, so that `threading`'s hooks and registry do not see it.
    """
    results: list[A] = []
    errors: list[BaseException] = []
    finished = _thread.allocate_lock()

    def run() -> None:
        try:
            results.append(first())
        except BaseException as error:
            errors.append(error)
        finally:
            finished.release()

    if graph.edge_count < MIN_EDGES or sys.is_finalizing():
        return first(), second()
    finished.acquire()
    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:  # at exit, or out of threads
        return first(), second()
    other = second()
    with finished:
        if errors:
            raise errors.pop()
        return results[0], other
