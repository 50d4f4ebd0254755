"""One capture and answer on a very large reference heap: `python -m benchmarks.largest [OBJECTS]`.

It needs about 350 bytes of memory for each object.
"""

import gc
import json
import os
import sys

import heapgraph
from benchmarks.measure import Run, forget_peak_memory, memory
from benchmarks.workloads import WORKLOADS


def measure(objects: int) -> dict[str, float]:
    gc.disable()  # or most of the building would be collections
    run = Run(WORKLOADS["reference"], WORKLOADS["reference"].build(objects))
    run.timed("collect", gc.collect)
    before = forget_peak_memory()
    snapshot = run.timed("snapshot", heapgraph.snapshot)
    run.figures["peak_bytes"] = memory("VmHWM") - before
    run.timed("first_answer", lambda: str(snapshot.retainers(run.target)))
    run.check(snapshot.retainers(run.target))
    sizes = {"nodes": snapshot.graph.node_count, "edges": snapshot.graph.edge_count}
    return run.figures | sizes | {"process_bytes": memory("VmHWM")}


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]) if sys.argv[1:] else 50_000_000)), flush=True)
    os._exit(0)  # freeing the heap would take minutes
