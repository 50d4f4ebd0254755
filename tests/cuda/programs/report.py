"""Writes the report of a device on which small kept tensors strand most of the free memory."""

import torch

import heapgraph

MIB = 2**20


def empty(nbytes):
    return torch.empty(nbytes, dtype=torch.uint8, device="cuda")


weights, scores, batches = empty(200 * MIB), [], []
for _ in range(8):
    batches += [empty(9 * MIB), empty(9 * MIB)]
    scores.append(empty(2 * MIB))
counters = [empty(512) for _ in range(300)]
empty(64 * MIB)
del batches
heapgraph.snapshot().to_html("report.html")
reserved = torch.cuda.memory_reserved()
torch.cuda.empty_cache()
print(reserved, reserved - torch.cuda.memory_reserved())
