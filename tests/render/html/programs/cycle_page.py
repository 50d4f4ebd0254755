"""Writes the watcher's page of five like cycles and a smaller other one."""

import gc
import sys
from pathlib import Path

import torch

import heapgraph


def make_pair():
    pair = [torch.zeros(1536)]
    pair.append(pair)


def make_knot():
    knot = {"tensor": torch.zeros(1024)}
    knot[sys.argv[1]] = knot


gc.disable()
with heapgraph.record_allocations():
    torch.zeros(1)
    gc.collect()  # the first operator imports more of torch
    make_pair()
    for _ in range(5):
        make_knot()
heapgraph.observe_tensor_cycles(lambda page: Path("cycle.html").write_text(page, "utf-8"))
gc.collect()
