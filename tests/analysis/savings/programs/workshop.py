"""What the jobs of the tests share, and the point at which they are looked at."""

import ctypes
import gc
import json
import os

import torch
from torch import nn

import heapgraph

IS_MENDED = False


class MallocTotals(ctypes.Structure):
    _fields_ = [(f"field{at}", ctypes.c_size_t) for at in range(10)]


def net(width=768, depth=4):
    return nn.Sequential(*(nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(depth)))


def batch(rows=8):
    return torch.ones(rows, 768)


def fit(model, optimizer):
    optimizer.zero_grad()
    model(batch()).sum().backward()
    optimizer.step()


def look():
    """Print the bytes that malloc has handed out and, unless the job is mended, its savings."""
    gc.collect()
    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype = MallocTotals
    totals = libc.mallinfo2()
    report = {"allocated": totals.field4 + totals.field7}
    if not IS_MENDED:
        report["savings"] = heapgraph.diagnose(heapgraph.snapshot()).to_dict()["savings"]
    print(json.dumps(report), flush=True)
    os._exit(0)
