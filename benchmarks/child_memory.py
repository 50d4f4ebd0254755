"""The memory that a child takes to save the training heap: `python -m benchmarks.child_memory`."""

import json
import os
import sys
import tempfile
import threading

from benchmarks import training_heap
from heapgraph.jobs import writer  # noqa: F401  # its import is budgeted apart
from heapgraph.jobs.recorder import SnapshotRequest, SnapshotSaver
from heapgraph.system.procfs import children_of, private_bytes


def childs_bytes(recorder: SnapshotSaver) -> int:
    """The most that the child has for itself, while the process is idle."""
    order = SnapshotRequest("interval")
    order.is_repeated = True
    saving, most = threading.Thread(target=recorder.save, args=(order,)), 0
    saving.start()
    while saving.is_alive():
        for pid in children_of(os.getpid()):
            most = max(most, private_bytes(pid) or 0)
    return most


if __name__ == "__main__":
    training_heap.build()
    with tempfile.TemporaryDirectory() as folder:
        nbytes = childs_bytes(SnapshotSaver(folder))
    print(json.dumps({"bytes_per_block": nbytes / sys.getallocatedblocks()}))
