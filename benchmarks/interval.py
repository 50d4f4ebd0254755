"""What `run --interval 1m` costs a training loop: `python -m benchmarks.interval [THREADS]`.

Stretches with one snapshot alternate with stretches without, in one process, so that the machine's
drift cancels. The time that a snapshot takes from the loop is then set against a minute.
"""

import json
import os
import statistics
import sys
import tempfile
import threading
import time
from typing import Any

import torch

from benchmarks import training_heap
from heapgraph.jobs.recorder import SnapshotRequest, SnapshotSaver
from heapgraph.system.procfs import children_of, private_bytes

ROUNDS, STEPS, MINUTE = 7, 40, 60


def seconds_for_steps() -> float:
    model: Any = training_heap.STATE["model"]
    optimizer: Any = training_heap.STATE["optimizer"]
    tokens, start = torch.randint(500, (2, 32)), time.perf_counter()
    for _ in range(STEPS):
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return time.perf_counter() - start


def save(recorder: SnapshotSaver) -> None:
    order = SnapshotRequest("interval")
    order.wants_digest = True
    assert recorder.save(order)
    for name in os.listdir(recorder.directory):
        os.unlink(os.path.join(recorder.directory, name))


def childs_bytes(recorder: SnapshotSaver) -> int:
    """The most that the child has for itself, while the process is idle."""
    saving, most = threading.Thread(target=save, args=(recorder,)), 0
    saving.start()
    while saving.is_alive():
        for pid in children_of(os.getpid()):
            most = max(most, private_bytes(pid) or 0)
    return most


def measure(recorder: SnapshotSaver) -> dict[str, float]:
    training_heap.build()
    model: Any = training_heap.STATE["model"]
    model.lm_head._forward_hooks.clear()
    seconds_for_steps()
    quiet, lost = [seconds_for_steps()], []
    for _ in range(ROUNDS):
        saving = threading.Thread(target=save, args=(recorder,))
        saving.start()
        disturbed = seconds_for_steps()
        while saving.is_alive():
            disturbed += seconds_for_steps() - quiet[-1]
        quiet.append(seconds_for_steps())
        lost.append(disturbed - statistics.mean(quiet[-2:]))
    return {
        "lost_seconds": statistics.median(lost),
        "slowdown_percent": 100 * statistics.median(lost) / MINUTE,
        "childs_bytes_per_block": childs_bytes(recorder) / sys.getallocatedblocks(),
    }


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[1]) if sys.argv[1:] else 1)
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(measure(SnapshotSaver(folder)), indent=2))
