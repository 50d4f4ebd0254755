"""Snapshots a deep autograd graph, and then frees it on a small stack."""

import sys
import threading

import torch

import heapgraph
from heapgraph.system import _process

weight = torch.ones(4, requires_grad=True)
total = [torch.zeros(())]


def grow(steps):
    for _ in range(steps):
        total[0] = total[0] + (weight * torch.ones(4)).sum()


def refuse(*_):
    raise OSError(12, "Cannot allocate memory")


if sys.argv[1] == "long":
    grow(100_000)
    snapshot = heapgraph.snapshot()
    assert snapshot.retained(total[0])["cpu"] == 16 * 100_000 + 4
    assert snapshot.holders()[0].retained_bytes["cpu"] == 16 * 100_000 + 4
    assert not snapshot.to_dict()["notes"]
else:
    is_direct = sys.argv[1] == "directly"
    if is_direct:
        heapgraph.snapshot()  # calibration takes the only fork that a lone thread needs
    _process.fork = refuse
    for rounds in range(1, 7):
        grow(1400)
        snapshot = heapgraph.snapshot()
        notes = str(snapshot.retainers(total[0]).notes)
        if is_direct:
            assert snapshot.retained(total[0])["cpu"] == 16 * 1400 * rounds + 4 and notes == "[]"
        else:
            assert "could not fork" in notes and "only to a depth" in notes, notes

threading.stack_size(512 * 1024)
thread = threading.Thread(target=total.clear)
thread.start()
thread.join()
