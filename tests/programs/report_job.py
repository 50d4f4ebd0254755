"""A small job with one leak of each kind. It writes snapshots into the current directory."""

import gc
import sys

import numpy as np

import heapgraph

MIB = 2**20


class Job:
    def __init__(self):
        self.history = []
        self.cache = {sys.argv[1]: np.zeros(3 * MIB, np.uint8), "\ud800\x1b\\N&amp;": np.zeros(MIB)}
        self.pinned = np.zeros(2 * MIB, np.uint8)
        self.chain = None


class Link:
    def __init__(self, after):
        self.after = after
        self.data = np.zeros(16, np.uint8)


class Knot:
    def __init__(self, job):
        self.me, self.job, self.data = self, job, np.zeros(MIB, np.uint8)


gc.collect()
gc.disable()
job = Job()
ALIAS = {"again": job.pinned}
job.history += [np.zeros((1024, 1024), np.float32) for _ in range(2)]
SHAPED = [
    np.zeros(shape, np.uint8) for shape in [(8, 64), (64, 8), (8, 640), (18, 64), (8, 64, 2), 64]
]
SCALAR = np.zeros((), "V32")
for _ in range(2100):
    job.chain = Link(job.chain)
heapgraph.snapshot().save("earlier.heapgraph")
job.history += [np.zeros((1024, 1024), np.float32) for _ in range(3)]
Knot(job)
heapgraph.snapshot().save("later.heapgraph")
