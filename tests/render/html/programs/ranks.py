"""Saves the snapshots of a job's ranks: `ranks.py RANKS SNAPSHOTS`. Rank 1 leaks."""

import os
import sys

import numpy as np

import heapgraph

ranks, snapshots = map(int, sys.argv[1:])
os.mkdir("job")
for rank in range(ranks):
    if not os.fork():
        os.environ["RANK"] = str(rank)
        weights, seen, cache = np.ones(2**20), {"secret key": []}, []
        words = [bytes(2**10) for _ in range(2**11)]
        for number in range(snapshots):
            seen["secret key"] += [np.ones(2**18)] * (rank == min(1, ranks - 1))
            cache += [np.ones(2**17)] * (number < 2)
            heapgraph.snapshot().save(f"job/{rank}-{number}.heapgraph")
        os._exit(0)
for _ in range(ranks):
    assert os.wait()[1] == 0
