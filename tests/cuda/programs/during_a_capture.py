"""A snapshot in the middle of a graph's capture has its ledger, and leaves the capture whole."""

import ctypes

import driver
import torch

import heapgraph

source, graph = torch.ones(2**20, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    result = source * 2
    snapshots = [
        heapgraph.snapshot(),
        heapgraph.load(heapgraph.snapshot_in_background("f").result()),
    ]
    result = result + 1
graph.replay()
for snapshot in snapshots:
    (gpu,) = snapshot.gpus
    assert sum(gpu.parts.values()) == gpu.used and gpu.parts["tensors and arrays"] == 2**23, gpu
if driver.IS_STANDIN:
    assert not ctypes.c_int.in_dll(driver.cuda, "standin_spoiled_captures").value
else:
    assert result.eq(3).all()
