"""Runs a case between two snapshots and under `diagnose()`, and writes the answers to a file."""

import gc
import importlib
import json
import os
import sys
from pathlib import Path

import heapgraph

WARM_UP_STEPS, STEPS = 5, 30

case = importlib.import_module(sys.argv[1])
case.setup()
for _ in range(WARM_UP_STEPS):
    case.step()
gc.collect()
earlier = heapgraph.snapshot()
for _ in range(STEPS):
    case.step()
later = heapgraph.snapshot()

diff = later.diff(earlier)
found = {"diff": str(diff), "retainers": "", "lines": []}
if case.FIX and diff.grown:
    answer = later.retainers(diff.grown[0])
    marks = [path.marked for path in answer.paths if path.marked and path.marked.stored_at]
    found |= {"retainers": str(answer), "lines": [mark.stored_at[0] for mark in marks]}
del earlier, later, diff
diagnosis = heapgraph.diagnose(case.step)
found |= {"diagnosis": diagnosis.to_dict(), "text": str(diagnosis)}
Path("answer.json").write_text(json.dumps(found))
os._exit(0)  # without waiting for the threads and servers that a case has left
