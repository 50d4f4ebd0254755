"""How much warn_tensor_cycles() slows a small training loop that makes no cycles.

python benchmarks/watcher.py
"""

import gc
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

import heapgraph


def training_step() -> Callable[[], None]:
    """A small model, whose time is mostly Python's: the worst case for a watcher."""
    nn = torch.nn
    model = nn.Sequential(
        nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)
    )
    optimizer = torch.optim.Adam(model.parameters())
    inputs, labels = torch.randn(32, 64), torch.randint(10, (32,))
    log: list[Any] = []

    def step() -> None:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        # Only objects that stay make the collector run, and without it there is nothing to time.
        log.append([{"name": [name], "loss": loss.item()} for name in range(10)])

    return step


def measure(rounds: int = 60, steps: int = 100) -> dict[str, Any]:
    """The median ratio of watched to unwatched time, over pairs of rounds in alternating order."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    step = training_step()
    collections = 0

    def timed(watched: bool) -> tuple[float, float]:
        nonlocal collections
        remove = heapgraph.warn_tensor_cycles() if watched else None
        before = sum(generation["collections"] for generation in gc.get_stats())
        wall, cpu = time.perf_counter(), time.process_time()
        for _ in range(steps):
            step()
        spent = time.perf_counter() - wall, time.process_time() - cpu
        if remove is not None:
            collections += sum(generation["collections"] for generation in gc.get_stats()) - before
            remove()
        return spent

    try:
        timed(True)
        gc.collect()
        collections, pairs = 0, []
        for number in range(rounds):
            times = {watched: timed(watched) for watched in (bool(number % 2), not number % 2)}
            pairs.append((times[True], times[False]))
    finally:
        torch.set_num_threads(threads)
    return {
        "slowdown": statistics.median(on[0] / off[0] for on, off in pairs),
        "cpu_slowdown": statistics.median(on[1] / off[1] for on, off in pairs),
        "step_seconds": statistics.median(off[0] for _, off in pairs) / steps,
        "watched_steps": rounds * steps,
        "watched_collections": collections,
    }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
