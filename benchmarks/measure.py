"""One measurement, in a process of its own: `python -m benchmarks.measure WORKLOAD SIZE WHAT`.

It builds the heap, times a collection as the baseline, and then the first call of its kind.
"""

import gc
import importlib
import json
import os
import re
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

import heapgraph
from benchmarks.commands import report_seconds
from benchmarks.peers import PEERS
from benchmarks.workloads import WORKLOADS, Target, Workload
from heapgraph.graph import file, packing
from heapgraph.graph._structure import strong_components

T = TypeVar("T")
FURTHER_ANSWERS = 20
EARLIER: list[heapgraph.Snapshot] = []


class Run:
    def __init__(self, workload: Workload, target: Target) -> None:
        self.workload, self.target = workload, target
        self.figures: dict[str, float] = {}

    def timed(self, name: str, call: Callable[[], T]) -> T:
        start = time.perf_counter()
        result = call()
        self.figures[name] = time.perf_counter() - start
        return result

    def check(self, answer: heapgraph.Retention) -> None:
        assert answer.verdict == "reachable", answer
        assert answer.cut[0].name == self.workload.mark, answer
        assert answer.freed_bytes["cpu"] >= self.target().nbytes, answer

    def answer(self) -> None:
        before = forget_peak_memory()
        snapshot = self.timed("snapshot", heapgraph.snapshot)
        self.figures["peak_bytes"] = memory("VmHWM") - before
        self.timed("first_answer", lambda: str(snapshot.retainers(self.target)))
        self.check(snapshot.retainers(self.target))
        storages = snapshot.storages()
        # The first answer with a cycle or competing paths pays for this, once in a process.
        self.timed("networkx_import", lambda: importlib.import_module("networkx"))
        further = []
        for storage in storages[:: max(1, len(storages) // FURTHER_ANSWERS)]:
            self.timed("further_answer", lambda: str(snapshot.retainers(storage)))  # noqa: B023
            further.append(self.figures["further_answer"])
        self.figures["further_answer"] = statistics.median(further)
        self.figures["slowest_further_answer"] = max(further)
        with tempfile.TemporaryDirectory() as folder:
            self.files(snapshot, Path(folder, "heap.heapgraph"))

    def files(self, snapshot: heapgraph.Snapshot, path: Path) -> None:
        self.timed("save_packed", lambda: file.save(snapshot.graph, path, level=packing.QUICK))
        self.figures["packed_bytes"] = path.stat().st_size
        path.unlink()
        self.timed("save", lambda: snapshot.save(path))
        self.figures["file_bytes"] = path.stat().st_size
        if sys.argv[1] == "training":
            self.figures |= report_seconds(path)

    def overview(self) -> None:
        self.holders(self.timed("snapshot", heapgraph.snapshot))

    def holders(self, snapshot: heapgraph.Snapshot) -> None:
        self.timed("holders", lambda: str(snapshot.holders()))
        self.timed("cycles", lambda: str(snapshot.cycles()))
        self.figures["nodes"] = snapshot.graph.node_count
        self.figures["edges"] = snapshot.graph.edge_count
        held = sum(sum(holder.retained_bytes.values()) for holder in snapshot.holders())
        assert held == sum(storage.nbytes for storage in snapshot.storages())
        assert not self.workload.is_garbage or len(snapshot.cycles()) == int(sys.argv[2])

    def first_look(self) -> None:
        """The first overview, and then all that does not have to be a process's first call."""
        assert "Holders" in self.timed(
            "overview", self.timed("snapshot", heapgraph.snapshot).__str__
        )
        self.holders(self.timed("later_snapshot", heapgraph.snapshot))
        block = partial(clean_block, heapgraph.no_leaks)
        gc.collect()  # what questions and imports have left would make the block collect twice
        self.timed("no_leaks", block)
        self.background()
        self.components()

    def row(self) -> None:
        """The answer for all that the largest holder has."""
        snapshot = self.timed("snapshot", heapgraph.snapshot)
        self.timed("overview", snapshot.__str__)
        largest = max(snapshot.holders(), key=lambda holder: holder.count)
        printed = self.timed("row", lambda: str(snapshot.retainers(largest)))
        assert f"Dropping these {largest.count:,} entries frees" in printed

    def diff(self) -> None:
        """Against the process before the workload was built, so that all of it has grown."""
        later = heapgraph.snapshot()
        assert "Grown" in self.timed("diff", lambda: str(later.diff(EARLIER[0])))

    def components(self) -> None:
        """scipy's time leaves out the merging of duplicate edges, which it cannot do without."""
        from scipy.sparse import csgraph, csr_matrix

        graph = heapgraph.snapshot().graph
        ours = self.timed("components", lambda: strong_components(graph.indptr, graph.indices))
        arrays = (np.ones(graph.edge_count), graph.indices.copy(), graph.indptr.copy())
        matrix = csr_matrix(arrays, shape=(graph.node_count,) * 2)
        matrix.sum_duplicates()
        count, _ = self.timed("scipy", lambda: csgraph.connected_components(matrix, True, "strong"))
        assert count == ours.max() + 1

    def background(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "heap.heapgraph")
            self.timed("pause", lambda: heapgraph.snapshot_in_background(path)).result()
            loaded = heapgraph.load(path)
            (node,) = loaded.graph.nodes_at([id(self.target())]).tolist()
            self.check(loaded.retainers(loaded.node(node)))

    def peers(self, names: list[str], seconds: int) -> None:
        """Time each in turn. One that takes too long ends the process."""
        for name in names:
            ask = PEERS[name]()
            signal.alarm(seconds)
            assert self.timed(name, partial(ask, self.target))
            signal.alarm(0)
            gc.collect()


def clean_block(no_leaks: Callable[[], AbstractContextManager[None]]) -> None:
    with no_leaks():
        torch.ones(1000).sum()


def memory(field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    assert found is not None
    return 1024 * int(found[1])


def forget_peak_memory() -> int:
    Path("/proc/self/clear_refs").write_text("5")
    return memory("VmRSS")


def main(name: str, size: str, what: str, seconds: str = "0") -> None:
    workload = WORKLOADS[name]
    if what == "diff":
        EARLIER.append(heapgraph.snapshot())
    run = Run(workload, workload.build(int(size)))
    run.figures["tracked"] = len(gc.get_objects())
    if not workload.is_garbage:
        gc.collect()
        run.timed("collect", gc.collect)
    if hasattr(run, what):
        getattr(run, what)()
    else:
        run.peers(what.split(","), int(seconds))
    if workload.is_garbage:
        run.timed("collect", gc.collect)
    print(json.dumps(run.figures), flush=True)
    os._exit(0)  # freeing the heap takes seconds


if __name__ == "__main__":
    main(*sys.argv[1:])
