"""Plants each C++ holder, and prints the answer about it beside the profiler's bytes, as JSON.

Arguments: the training steps that churn the heap first, the rounds, and optionally some holders.
"""

import gc
import json
import sys
import time

import torch
from holder_catalogue import HELD, NBYTES, PLANTERS

import heapgraph


def profiled(action):
    """What the action returns, and the bytes that torch's allocator has handed out in it."""
    with torch.profiler.profile(profile_memory=True) as profile:
        result = action()
        time.sleep(0.05)  # for torch's own threads
        gc.collect()
    events = profile.profiler.kineto_results.events()
    return result, sum(event.nbytes() for event in events if event.name() == "[memory]")


def churn(steps):
    model = torch.nn.Sequential(*[torch.nn.Linear(8, 8), torch.nn.LayerNorm(8)] * 3)
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(steps):
        model(torch.ones(1 + step % 5, 8)).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def total(snapshot):
    return sum(s.nbytes for s in snapshot.storages() if s.type_name == "Storage")


def examine(plant, before):
    holder, made = profiled(plant)
    snapshot = heapgraph.snapshot(native=True)
    (storage,) = (each for each in snapshot.storages() if each.nbytes == NBYTES)
    answer = snapshot.retainers(storage)
    cut = [reference.name for reference in answer.cut]
    _, left = profiled(holder.release or (lambda: HELD.pop(plant.__name__) and None))
    HELD.clear()
    gc.collect()
    return {
        "holder": plant.__name__,
        "text": str(answer),
        "has_words": holder.words in str(answer),
        "root": answer.paths[0].root.label,
        "cut": cut,
        "has_cut": holder.has_cut,
        "is_guess": "unknown native holder" in str(answer),
        "made": made,
        "counted": total(snapshot) - before,
        "promised": answer.freed_bytes.get("cpu", 0),
        "freed": -left,
    }


if __name__ == "__main__":
    steps, rounds, *names = sys.argv[1:]
    profiled(lambda: churn(1))
    churn(int(steps))
    gc.collect()
    before = total(heapgraph.snapshot(native=True))
    for _ in range(int(rounds)):
        for plant in PLANTERS:
            if not names or plant.__name__ in names:
                churn(int(steps) // 50)
                gc.collect()
                print(json.dumps(examine(plant, before)), flush=True)
