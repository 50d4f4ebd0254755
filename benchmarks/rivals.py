"""`diagnose` beside what a user would do instead: `python -m benchmarks.rivals [RUNS]`.

One training loop, which keeps its logits, runs plainly and under each tool. The figures are the
time from the command's start to its verdict, the slowdown of the loop itself, and the line of the
job that the tool blames most.
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

REPEAT = int(sys.argv[1]) if sys.argv[1:] else 3
JOB = """\
import sys, time, tracemalloc
import torch
from benchmarks import training_heap

training_heap.build()
model, optimizer = training_heap.STATE["model"], training_heap.STATE["optimizer"]
model.lm_head._forward_hooks.clear()
tokens, history, is_traced = torch.randint(500, (2, 32)), [], "tracemalloc" in sys.argv
if is_traced:
    tracemalloc.start(25)  # enough frames to reach the job's own
start = time.perf_counter()
for step in range(100):
    output = model(tokens, labels=tokens)
    output.loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    history.append(output.logits.detach())
    if is_traced and step == 20:
        first = tracemalloc.take_snapshot()
print("loop", time.perf_counter() - start, file=sys.stderr)
if is_traced:
    grown = tracemalloc.take_snapshot().compare_to(first, "traceback")
    stacks = (e.traceback for e in grown if e.traceback[-1].filename != tracemalloc.__file__)
    print(next(at for stack in stacks for at in stack if at.filename == __file__))
"""


def python(*arguments: object) -> str:
    command = [sys.executable, *map(str, arguments)]
    root = Path(__file__).parents[1]
    done = subprocess.run(command, capture_output=True, text=True, env={"PYTHONPATH": str(root)})
    return done.stderr + done.stdout


def plainly(job: Path) -> str:
    return python(job)


def diagnose(job: Path) -> str:
    return python("-m", "heapgraph", "diagnose", "-o", job.with_name("snapshots"), job)


def tracemalloc(job: Path) -> str:
    return python(job, "tracemalloc")


def memray(job: Path) -> str:
    """Record and write the report of leaks. The aggregated record is its quickest way to one."""
    record, page = job.with_suffix(".bin"), job.with_suffix(".html")
    output = python("-m", "memray", "run", "--aggregate", "-o", record, job)
    return output + python("-m", "memray", "flamegraph", "--leaks", "-o", page, record)


def blamed_by_memray(job: Path) -> str:
    """Find the job's line, in its loop, under which memray's report has the most bytes."""
    from memray import FileReader

    sizes: dict[int, int] = {}
    for leak in FileReader(job.with_suffix(".bin")).get_leaked_allocation_records():
        for _, file, line in leak.stack_trace():
            if file == str(job) and JOB.splitlines()[line - 1].startswith(" "):
                sizes[line] = sizes.get(line, 0) + leak.size
    return f"job.py:{max(sizes, key=sizes.__getitem__)}"


def run(tool: Callable[[Path], str]) -> tuple[float, float, str]:
    """Return the seconds to the verdict, those of the loop, and the source of the blamed line."""
    with tempfile.TemporaryDirectory() as folder:
        (job := Path(folder, "job.py")).write_text(JOB)
        start = time.perf_counter()
        output = tool(job)
        seconds = time.perf_counter() - start
        loop = re.search(r"^loop (\S+)", output, re.MULTILINE)
        assert loop is not None, output
        line = re.search(r"job\.py:(\d+)", blamed_by_memray(job) if tool is memray else output)
    return seconds, float(loop[1]), JOB.splitlines()[int(line[1]) - 1].strip() if line else ""


def measure() -> dict[str, dict[str, object]]:
    tools = plainly, diagnose, tracemalloc, memray
    rounds = [[run(tool) for tool in tools] for _ in range(REPEAT)]
    return {
        tool.__name__: {
            "seconds": round(statistics.median(each[at][0] for each in rounds), 1),
            "slowdown": round(statistics.median(each[at][1] / each[0][1] for each in rounds), 2),
            "line": statistics.mode(each[at][2] for each in rounds),
        }
        for at, tool in enumerate(tools)
    }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
