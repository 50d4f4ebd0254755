"""Saves the snapshots of small jobs, each into the folder of its name: `job.py NAME...`.

Each has a process of its own. A worker or a second rank is a fork of that.
"""

import ctypes
import gc
import os
import sys
import time
from types import SimpleNamespace

import numpy as np

import heapgraph

MIB, STEPS = 2**20, 5
LONG = "a key that goes on " * 5
libc = ctypes.CDLL(None)
malloc = libc.malloc
malloc.restype = ctypes.c_void_p


class Node:
    def __init__(self):
        self.data, self.children = np.ones(MIB, np.uint8), {"all": [self]}


def steps(count=STEPS):
    """Yield the number of each step, and save a snapshot after it."""
    for step in range(count):
        yield step
        heapgraph.snapshot(native=False).save(f"{os.getpid()}-{step}.heapgraph")


def in_child(work, *arguments):
    if not (pid := os.fork()):
        work(*arguments)
        os._exit(0)
    return pid


def wait_for(*children):
    assert not any(os.waitpid(pid, 0)[1] for pid in children)


def healthy():
    """Frees its first batch, and has a cycle that is left from its start."""
    gc.disable()
    Node()
    job.weights, job.first_batch = np.ones(MIB), np.ones(MIB // 2)
    for step in steps():
        job.first_batch = job.first_batch if step < 2 else None


def leak():
    """Leaks at two rates, of which one is below 1 MiB/s. It has gained more by its exit."""
    job.outputs, job.scores = [], []
    for _ in steps():
        job.outputs.append(np.ones(MIB))
        job.scores.append(np.ones(2**12))
        time.sleep(0.05)
    job.outputs.insert(0, np.ones(MIB))
    heapgraph.snapshot(native=False).save(f"{os.getpid()}-exit.heapgraph")


def many_leaks():
    """Has five leaks with long names, in two ranks."""

    def rank(number):
        os.environ["RANK"] = str(number)
        job.first_of_the_lists_that_leak = {LONG: {LONG.upper(): []}}
        job.second_of_the_lists_that_leak = {LONG: {LONG.upper(): []}}
        job.third_of_the_lists_that_leak = {LONG: {LONG.upper(): []}}
        job.fourth, job.fifth = [], []
        for _ in steps():
            job.first_of_the_lists_that_leak[LONG][LONG.upper()].append(np.ones(MIB // 2))
            job.second_of_the_lists_that_leak[LONG][LONG.upper()].append(np.ones(MIB // 3))
            job.third_of_the_lists_that_leak[LONG][LONG.upper()].append(np.ones(MIB // 4))
            job.fourth.append(np.ones(MIB // 5))
            job.fifth.append(np.ones(MIB // 6))

    wait_for(in_child(rank, 0), in_child(rank, 1))


def outputs():
    """Stores 48 MiB of outputs, beside more free space that malloc has kept."""
    blocks = [ctypes.memset(malloc(2**16), 1, 2**16) for _ in range(2400)]
    for address in blocks[:-1]:
        libc.free(ctypes.c_void_p(address))
    job.outputs = []
    for _ in steps(6):
        job.outputs.append(np.ones(MIB))


def native_worker():
    """Has a large array, and a worker that leaks with malloc."""

    def worker():
        for _ in steps():
            for _ in range(400):
                ctypes.memset(malloc(2**16), 1, 2**16)

    wait_for(in_child(worker))
    job.weights = np.ones(4 * MIB)
    list(steps())


def uneven_ranks():
    """Rank 0 has much constant data, and rank 1 grows."""

    def rank(number):
        os.environ["RANK"] = str(number)
        job.table, job.outputs = np.ones(8 * MIB if number == 0 else 1), []
        for _ in steps():
            if number == 1:
                job.outputs.append(np.ones(MIB // 4))

    wait_for(in_child(rank, 0), in_child(rank, 1))


def brief_workers():
    """Has workers that grow, and that each save only one snapshot."""

    def worker():
        job.cache = np.ones(3 * MIB)
        list(steps(1))
        os.write(ready, b".")
        os.close(stop)
        os.read(stopped, 1)

    (is_ready, ready), (stopped, stop), workers = os.pipe(), os.pipe(), []
    job.weights = np.ones(MIB)
    for _ in steps():
        workers.append(in_child(worker))
        os.read(is_ready, 1)
    os.close(stop)
    wait_for(*workers)


job = SimpleNamespace()
for name in sys.argv[1:]:
    os.mkdir(name)
    os.chdir(name)
    wait_for(in_child(globals()[name]))
    os.chdir("..")
