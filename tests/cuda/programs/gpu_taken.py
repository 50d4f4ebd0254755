"""Runs out of memory on a GPU that is mostly another process's, a pool's, a cache's or a library's."""

import sys

import driver
import torch
from driver import MIB

weights = torch.empty(50 * MIB, dtype=torch.uint8, device="cuda")
most = driver.memory().free // MIB - 100
if sys.argv[1] == "process":
    other = driver.neighbour(most - (24 if driver.IS_STANDIN else 1000))
elif sys.argv[1] == "pool":
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch.empty(most * MIB, dtype=torch.uint8, device="cuda").zero_()
elif sys.argv[1] == "cache":
    torch.empty(most * MIB, dtype=torch.uint8, device="cuda")
    driver.allocate(200)
elif sys.argv[1] == "host":
    driver.allocate(most + 50)
    raise type("HostError", (MemoryError,), {})
else:
    driver.allocate(most)
    driver.allocate(200)
torch.empty(weights.nbytes * (4 if driver.IS_STANDIN else 40), dtype=torch.uint8, device="cuda")
