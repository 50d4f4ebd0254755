"""What `heapgraph diagnose` costs a training loop: `python -m benchmarks.diagnose [SECONDS]`.

The loop runs with torch on one thread, which leaves a core spare, and on all. Its wall time would
drown 2% in the noise of a shared machine, so the cost is added up from what the kernel has counted
while it ran: the CPU time of heapgraph's thread in the job, which includes every pause for a fork;
the extra page faults that follow a fork; and the CPU time of the children and of the command.
"""

import json
import mmap
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks import training_heap
from heapgraph.system.family import descendants_of
from heapgraph.system.procfs import read_stat, threads_of

PAGES = 2**14


def cpu_seconds(pid: int, thread: int | None = None) -> float:
    stat = read_stat(pid, thread)
    return stat.cpu_seconds if stat else 0.0


def counters(monitors: list[int]) -> dict[str, float]:
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    living = sum(stat.cpu_seconds for stat in descendants_of(os.getpid()).values())
    return {
        "pauses": sum(cpu_seconds(os.getpid(), thread) for thread in monitors),
        "children": ended.ru_utime + ended.ru_stime + living,
        "command": cpu_seconds(os.getppid()),
        "faults": resource.getrusage(resource.RUSAGE_SELF).ru_minflt,
    }


def train(threads: int, seconds: float) -> dict[str, float]:
    """Run the loop in this process, and return what the counters have gained meanwhile."""
    monitors = sorted(map(int, threads_of("self")))[1:2]  # it starts before any of the program's
    torch.set_num_threads(threads)
    training_heap.build()
    model, optimizer = training_heap.STATE["model"], training_heap.STATE["optimizer"]
    model.lm_head._forward_hooks.clear()
    tokens, steps = torch.randint(500, (2, 32)), 0
    before, deadline = counters(monitors), time.monotonic() + seconds
    while time.monotonic() < deadline:
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        steps += 1
    return {name: n - before[name] for name, n in counters(monitors).items()} | {"steps": steps}


def seconds_per_fault() -> float:
    """Time the first write to a page that a forked child shares."""
    memory = mmap.mmap(-1, PAGES * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    memory[:: mmap.PAGESIZE] = bytes(PAGES)
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        os.read(reader, 1)
        os._exit(0)
    start = time.thread_time()
    memory[:: mmap.PAGESIZE] = bytes(PAGES)
    seconds = time.thread_time() - start
    os.write(writer, b".")
    os.waitpid(pid, 0)
    return seconds / PAGES


def run_job(before: list[str], threads: int, seconds: float) -> dict[str, float]:
    command = [sys.executable, *before, "-m", "benchmarks.diagnose", str(seconds), str(threads)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    figures: dict[str, float] = json.loads(done.stdout.splitlines()[0])
    return figures


def measure(threads: int, seconds: float) -> dict[str, float]:
    """Return each cost as a percentage of the loop's time. With a core spare, two do not count."""
    plain = run_job([], threads, seconds / 4)
    with tempfile.TemporaryDirectory() as folder:
        watched = run_job(["-m", "heapgraph", "diagnose", "-o", folder], threads, seconds)
    faults = max(watched["faults"] - plain["faults"] / plain["steps"] * watched["steps"], 0)
    costs = {name: watched[name] for name in ("pauses", "children", "command")}
    costs["faults"] = faults * seconds_per_fault()
    return {f"{name}_percent": round(100 * cost / seconds, 2) for name, cost in costs.items()}


if __name__ == "__main__":
    length = float(sys.argv[1]) if sys.argv[1:] else 60.0
    if sys.argv[2:]:
        print(json.dumps(train(int(sys.argv[2]), length)))
    else:
        counts = {"a core spare": 1, "every core busy": len(os.sched_getaffinity(0))}
        print(json.dumps({name: measure(n, length) for name, n in counts.items()}, indent=2))
