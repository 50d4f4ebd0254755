"""On a random history, each part of the ledger is what the driver and torch say, and they add up."""

import random
import sys

import driver
import torch
from driver import MIB

import heapgraph

choose = random.Random(int(sys.argv[1]))
is_native = torch.cuda.get_allocator_backend() == "native"
weight, streams = torch.ones(64, 64, device="cuda"), [torch.cuda.Stream() for _ in range(3)]
tensors, graphs, raw = [], [], []


def new_tensor():
    return torch.empty(int(2 ** choose.uniform(2, 24.5)), dtype=torch.uint8, device="cuda")


def multiply():
    with torch.cuda.stream(choose.choice(streams)):
        weight @ weight


def capture():
    graphs.append(torch.cuda.CUDAGraph())
    with torch.cuda.graph(graphs[-1]):
        tensors.append(new_tensor().add(1)[: choose.randrange(1, 2000)].clone())


def pop(things):
    return things.pop(choose.randrange(len(things))) if things else None


ACTIONS = [
    *[lambda: tensors.append(new_tensor())] * 4,
    *[lambda: pop(tensors)] * 3,
    lambda: raw.append((size := 2 * choose.randint(1, 8), driver.allocate(size))),
    lambda: raw and driver.free(pop(raw)[1]),
    multiply,
    torch.cuda.empty_cache,
    *([capture, lambda: pop(graphs)] if is_native else []),
]
context = driver.rest(driver.checked(heapgraph.snapshot()).parts)
for _ in range(6):
    for _ in range(15):
        choose.choice(ACTIONS)()
    torch.cuda.synchronize()
    parts = dict(driver.checked(heapgraph.snapshot(native=False)).parts)
    rest, in_tensors = driver.rest(parts), sum(t.nbytes for t in (weight, *tensors))
    of_torch = sum(parts.values()) - rest - parts.get(driver.OTHERS, 0)
    assert of_torch == torch.cuda.memory_reserved(), (parts, torch.cuda.memory_reserved())
    assert parts["tensors and arrays"] == in_tensors, parts
    free = sum(parts.get(name, 0) for name in ("torch's cache", "torch's private pools"))
    assert of_torch - free == torch.cuda.memory_allocated(), parts
    # A real driver loads code as it goes.
    loaded = rest - context - sum(size for size, _ in raw) * MIB
    assert loaded == 0 if driver.IS_STANDIN else loaded >= 0, (loaded, parts)
    # Each graph keeps its generator's seed and offset.
    assert parts.get("other blocks of torch's", 0) <= 16 * len(graphs), parts
