"""What `run --interval 1m` costs a training loop: `python -m benchmarks.interval [THREADS]`.

The loop runs under `heapgraph run` with a short interval, and times each of its steps. A snapshot
costs what the steps from its fork until just after its end take longer than the quiet steps around
them. That is then set against a minute.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import groupby
from pathlib import Path
from typing import Any

SNAPSHOTS, INTERVAL, MINUTE = 6, 2.5, 60
STEPS_AFTER = 2  # in which the job still takes back the pages that it shared with the child


def has_child() -> bool:
    return any(path.read_text() for path in Path("/proc/self/task").glob("*/children"))


def train(threads: int) -> list[tuple[bool, list[float]]]:
    """Run the loop, and return the steps' seconds in stretches with a snapshot and without."""
    import torch

    from benchmarks import training_heap

    torch.set_num_threads(threads)
    training_heap.build()
    model: Any = training_heap.STATE["model"]
    optimizer: Any = training_heap.STATE["optimizer"]
    model.lm_head._forward_hooks.clear()
    tokens, steps, left = torch.randint(500, (2, 32)), [], 0
    while sum(not is_busy for is_busy, _ in groupby(steps, lambda step: step[0])) < SNAPSHOTS + 2:
        start = time.perf_counter()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        left = STEPS_AFTER + 1 if has_child() else max(left - 1, 0)
        steps.append((left > 0, time.perf_counter() - start))
    return [(key, [step[1] for step in group]) for key, group in groupby(steps, lambda s: s[0])]


def measure(threads: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        watcher = ["-m", "heapgraph", "run", "--interval", str(INTERVAL), "-o", folder]
        command = [sys.executable, *watcher, "-m", "benchmarks.interval", str(threads), "job"]
        done = subprocess.run(
            command, capture_output=True, text=True, check=True, cwd=Path(__file__).parents[1]
        )
    stretches = json.loads(done.stdout)
    triples = zip(stretches, stretches[1:], stretches[2:], strict=False)
    lost = [
        sum(steps) - len(steps) * statistics.median(before + after)
        for (_, before), (is_busy, steps), (_, after) in triples
        if is_busy
    ]
    return {
        "lost_seconds": statistics.median(lost),
        "most_lost_seconds": max(lost),
        "slowdown_percent": 100 * statistics.median(lost) / MINUTE,
    }


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else len(os.sched_getaffinity(0))
    print(json.dumps(train(count) if sys.argv[2:] else measure(count), indent=2))
