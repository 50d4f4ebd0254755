"""The costs of `run`'s start and end, of lent memory, and of `--compress`.

Run it as `python -m benchmarks.small_costs`.
"""

import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

import heapgraph
from benchmarks import training_heap
from benchmarks.commands import seconds_of
from heapgraph.graph import file, packing

RUNS, TENSORS = 9, 20_000
AT_ONCE = "import os; os._exit(0)"  # which saves no file
LAUNCHER = f"""
import os, subprocess, sys
for _ in range({RUNS}):
    subprocess.run([sys.executable, "-c", "{AT_ONCE}"])
os._exit(0)
"""
LENDERS: dict[str, Callable[[], torch.Tensor]] = {
    "nobody": lambda: torch.zeros(16),
    "buffer": lambda: torch.frombuffer(bytearray(64), dtype=torch.float32),
    "dlpack": lambda: torch.from_dlpack(torch.zeros(16)),
}


def run_costs(folder: Path) -> dict[str, float]:
    """Time scripts in turn, with and without `run`, and give the medians of the differences."""
    for name, source in {"at_once": AT_ONCE, "empty": "", "launcher": LAUNCHER}.items():
        (folder / f"{name}.py").write_text(source)

    def under_run(name: str, *options: str) -> float:
        return seconds_of("-m", "heapgraph", "run", "-o", folder, *options, folder / f"{name}.py")

    def once() -> tuple[float, ...]:
        plain, watched = seconds_of(folder / "at_once.py"), under_run("at_once")
        children = under_run("launcher", "--children") - under_run("launcher")
        return watched - plain, children / RUNS, under_run("empty") - watched

    medians = map(statistics.median, zip(*(once() for _ in range(RUNS)), strict=True))
    return dict(zip(("start_seconds", "child_seconds", "exit_seconds"), medians, strict=True))


def snapshot_seconds(make: Callable[[], torch.Tensor]) -> float:
    tensors, times = [make() for _ in range(TENSORS)], []
    for _ in range(5):
        start = time.perf_counter()
        heapgraph.snapshot(native=False)
        times.append(time.perf_counter() - start)
    del tensors
    return statistics.median(times)


def lending_costs() -> dict[str, float]:
    """Give what a tensor adds to a snapshot if its memory is lent, beyond one that owns it."""
    seconds = {name: snapshot_seconds(make) for name, make in LENDERS.items()}
    plain = seconds.pop("nobody")
    return {f"{name}_microseconds": 1e6 * (n - plain) / TENSORS for name, n in seconds.items()}


def compression_costs(path: Path) -> dict[str, float]:
    training_heap.build()
    graph, start = heapgraph.snapshot().graph, time.process_time()
    file.save(graph, path, level=packing.SMALL)
    seconds = time.process_time() - start
    return {"compress_cpu_seconds": seconds, "compressed_bytes": path.stat().st_size}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        figures = run_costs(Path(name)) | lending_costs() | compression_costs(Path(name, "file"))
    print(json.dumps(figures, indent=2))
