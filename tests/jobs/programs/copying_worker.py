"""A forked worker reads its parent's strings, while the children of its snapshots sleep.

Only a library's frame holds the strings, as a loader's may. The argument is their length. It prints
the bytes that it has read.
"""

import heapq
import os
import sys
import time

from heapgraph.jobs.recorder import SnapshotSaver
from heapgraph.jobs.triggers.held import SnapshotQueue
from heapgraph.system.copies import COPIED_PAGES
from heapgraph.system.monitor import MONITOR

COUNT, SNAPSHOTS, LENGTH = 200_000, 6, int(sys.argv[1])
queue = SnapshotQueue(SnapshotSaver("heapgraph-snapshots"))


def visit(text):
    number = int(text)
    if not number:
        if worker := os.fork():
            sys.exit(os.waitpid(worker, 0)[1])
        COPIED_PAGES.begin()
    if (number + 1) % (COUNT // SNAPSHOTS) == 0:
        MONITOR.exclusively(queue.fork)
        time.sleep(0.1)
    if number + 1 == COUNT:
        print(COUNT * sys.getsizeof(text))
    return 0


os.mkdir("heapgraph-snapshots")
heapq.nlargest(2, [str(number).rjust(LENGTH) for number in range(COUNT)], key=visit)
assert len(queue.held) == SNAPSHOTS
for snapshot in queue.held:
    MONITOR.exclusively(snapshot.wind_up)
MONITOR.await_all()
