"""What the ledger of resident memory adds to a snapshot: `python -m benchmarks.ledger`."""

import gc
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

import heapgraph
from heapgraph.capture import process, reading

STEPS = ((process, "read_residence"), (process, "add_ledger"), (reading, "malloc_excess"))
SECONDS: list[float] = []


def timed(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any, **options: Any) -> Any:
        start = time.perf_counter()
        result = function(*arguments, **options)
        SECONDS.append(time.perf_counter() - start)
        return result

    return run


def ledger_cost() -> dict[str, float]:
    """Medians over rounds."""
    rounds = []
    for _ in range(7):
        timed(gc.collect)()
        collection = SECONDS.pop()
        SECONDS.clear()
        resident = heapgraph.snapshot().host.resident
        rounds.append((resident / 2**30, sum(SECONDS) * 1000, sum(SECONDS) / collection))
    medians = map(statistics.median, zip(*rounds, strict=True))
    return dict(zip(("resident_gib", "milliseconds", "collections"), medians, strict=True))


if __name__ == "__main__":
    for module, name in STEPS:
        setattr(module, name, timed(getattr(module, name)))
    figures = {"torch_imported": ledger_cost()}
    tensors = [torch.ones(2**24) for _ in range(160)]
    print(json.dumps(figures | {"with_10_gib": ledger_cost()}, indent=2))
