"""Writes the report of a job that has views, odd keys, a long graph, and a teacher to freeze."""

import torch
from torch import nn

import heapgraph

datasets = [torch.zeros(20 * 1024 + rest, 3) for rest in (5, 6, 7)]
chunks = [data.split(1024) for data in datasets]
by_shape = {
    (8, 64): torch.zeros(5, dtype=torch.float16),
    (8, 640): torch.zeros(5, dtype=torch.bfloat16),
    "3 x 4, [or] (5": torch.zeros(6, dtype=torch.int8),
}
total = torch.zeros(1, requires_grad=True)
for _ in range(1500):
    total = total.sum().neg().neg()

blocks = nn.Sequential(*(nn.Linear(256, 256) for _ in range(5)), nn.Linear(256, 768))
optimizer = torch.optim.SGD(blocks.parameters())
teacher = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1)).eval()
targets = teacher(torch.randn(2**17, 64))
with heapgraph.record_allocations():
    recorded = torch.ones(7)
    heapgraph.snapshot().to_html("tensors.html")
