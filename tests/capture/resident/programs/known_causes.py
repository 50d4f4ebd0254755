"""Brings about one known cause, with or without its remedy. Prints the growth and the advice."""

import ctypes
import json
import multiprocessing
import sys
import threading

import numpy as np
from planting import MIB, allocate, fragment, libc, resident

import heapgraph

cause, is_remedied = sys.argv[1], sys.argv[2] == "remedied"


def untrimmed():
    fragment(200 * MIB)
    if is_remedied:
        ctypes.CDLL(None).malloc_trim(0)


def released():
    for block in allocate(2000, 100_000):
        libc.free(block)
    if is_remedied and hasattr(libc, "MallocExtension_ReleaseFreeMemory"):
        ctypes.CDLL(None).MallocExtension_ReleaseFreeMemory()


def arenas():
    def work(done):
        fragment(30 * MIB)
        done.set()
        threading.Event().wait()

    for _ in range(8):
        done = threading.Event()
        threading.Thread(target=work, args=(done,), daemon=True).start()
        done.wait()


def kernel_cache(shapes=range(1, 400)):
    with torch.no_grad():
        for n in shapes:
            convolution(torch.ones(2, 16, 20 + n % 30, 20 + n // 30))


def read_all(done):
    sum(len(dataset[at]) for at in range(len(dataset)))
    done.release()
    threading.Event().wait()


def copying_workers():
    context = multiprocessing.get_context("fork")
    done = context.Semaphore(0)
    for _ in range(2):
        context.Process(target=read_all, args=(done,), daemon=True).start()
        done.acquire()


def native():
    if not is_remedied:
        allocate(1500, 100_000)


if cause == "kernel_cache":
    import torch

    convolution = torch.nn.Sequential(torch.nn.Conv2d(16, 64, 3), torch.nn.Conv2d(64, 64, 3))
    kernel_cache([0])
if cause == "copying_workers":
    dataset = [str(number).rjust(200) for number in range(300_000)]
    dataset = np.array(dataset, "S200") if is_remedied else dataset

earlier, before = heapgraph.snapshot(), resident()
globals()[cause]()
growth, later = resident() - before, heapgraph.snapshot()
host, change = later.host, later.diff(earlier)
growth += sum(child.private for child in host.children)
texts = {"diff": str(change), "host": str(host), "overview": str(later)}
before = resident()
libc.malloc_trim(0)
figures = {"growth": growth, "trimmable": host.trimmable, "trimmed": before - resident()}
print(json.dumps(texts | figures | {"children": len(host.children)}))
