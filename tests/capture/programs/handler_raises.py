"""A signal handler raises at many moments of an entry point. Its exception always comes through."""

import gc
import signal
import sys
import time

import torch

import heapgraph
from heapgraph.jobs.recorder import SnapshotRequest, SnapshotSaver

ERRORS = [RuntimeError, TimeoutError, ValueError, AttributeError]
tensors, fired = [torch.ones(4) for _ in range(5000)], []


def handler(*_):
    assert torch.is_grad_enabled() and torch._C._is_torch_function_enabled()
    fired.append(ERRORS[len(fired) % len(ERRORS)]("the user's"))
    raise fired[-1]


entry = {
    "snapshot": heapgraph.snapshot,
    "child": heapgraph.snapshot,
    "load": lambda: heapgraph.load("file"),
    "recorder": lambda: SnapshotSaver("out").save(SnapshotRequest("test")),
}[sys.argv[1]]
loss = torch.ones(4, requires_grad=sys.argv[1] == "child").sum()
gc.disable()
heapgraph.snapshot().save("file", compress=True)
signal.signal(signal.SIGALRM, handler)
start = time.monotonic()
entry()
cost, caught = time.monotonic() - start, []
for tenths in range(1, 10):
    try:
        signal.setitimer(signal.ITIMER_REAL, cost * tenths / 12)
        entry()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except tuple(ERRORS) as error:
        caught.append(error)
assert len(fired) > 3 and caught == fired, (caught, fired)
assert gc.get_count()[0] >= 0 and torch.is_grad_enabled()
