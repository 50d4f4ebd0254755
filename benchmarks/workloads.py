"""The heaps that are measured. Each plants one tensor, and knows the right answer about it."""

import gc
import threading
import weakref
from collections.abc import Callable
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks import reference_heap, training_heap

Target = weakref.ref[Any]
STATE: dict[str, Any] = {}


class Link:
    def __init__(self, following: object = None) -> None:
        self.following = following


def plant(holder: dict[str, Any]) -> Target:
    holder["embedding"] = torch.zeros(1024, 1024)
    return weakref.ref(holder["embedding"])


def tensors(size: int) -> Target:
    STATE["tensors"] = [torch.zeros(4) for _ in range(size)]
    return plant(STATE)


def autograd(size: int) -> Target:
    saved, weight = torch.zeros(1024, 1024), torch.ones(1, requires_grad=True)
    total = (saved * weight).sum()
    for _ in range(size):
        total = total + 1
    STATE["total"] = total
    return weakref.ref(saved)


def string_keys(size: int) -> Target:
    STATE["index"] = {f"key-{number}": number for number in range(size)}
    return plant(STATE["index"])


def ints(size: int) -> Target:
    STATE["numbers"] = list(range(size))
    return plant(STATE)


def chain(size: int) -> Target:
    end: dict[str, Any] = {}
    head = Link(end)
    for _ in range(size):
        head = Link(head)
    STATE["head"] = head
    return plant(end)


def garbage_cycles(size: int) -> Target:
    gc.disable()
    for _ in range(size):
        link = Link()
        link.following = [link, torch.zeros(4)]
    return plant(STATE)


def holders(size: int) -> Target:
    shared = torch.zeros(1024, 1024)
    STATE["holders"] = [Link(shared) for _ in range(size)]
    return weakref.ref(shared)


def named_holders(size: int) -> Target:
    STATE["named"] = SimpleNamespace(**{f"part_{number}": torch.zeros(4) for number in range(size)})
    return plant(STATE)


def borrowed(size: int) -> Target:
    """Windows on one array, each of which overlaps a thousand others."""
    series = np.zeros(size + 1000, np.float32)
    STATE["windows"] = [torch.from_numpy(series[at : at + 1000]) for at in range(size)]
    return plant(STATE)


def linked(size: int) -> Target:
    """A list of entries, each of which has a tensor and refers to its neighbours."""
    entries = STATE["entries"] = [SimpleNamespace(value=torch.ones(16)) for _ in range(size)]
    for before, after in pairwise(entries):
        before.next, after.previous = after, before
    return plant(STATE)


def threads(size: int) -> Target:
    started = threading.Barrier(size + 1)

    def work() -> object:
        batch = torch.zeros(4)
        started.wait()
        return threading.Event().wait(), batch

    for _ in range(size):
        threading.Thread(target=work, daemon=True).start()
    started.wait()
    return plant(STATE)


def distilgpt2(size: int) -> Target:
    """Between forward and backward of the second step, with a hook that keeps the logits."""
    from transformers import AutoModelForCausalLM

    model: Any = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    optimizer = torch.optim.AdamW(model.train().parameters())
    tokens, captured = torch.randint(50_000, (1, size)), STATE.setdefault("captured", {})
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    model.lm_head.register_forward_hook(lambda _, __, out: captured.update(logits=out.detach()))
    STATE.update(model=model, optimizer=optimizer, loss=model(tokens, labels=tokens).loss)
    return weakref.ref(captured["logits"])


class Workload(NamedTuple):
    build: Callable[[int], Target]
    sizes: tuple[int, ...]
    mark: str = "['embedding']"  # the reference to drop
    is_garbage: bool = False  # a collection would destroy it


HEADLINE = ("training", "reference")
WORKLOADS = {
    "reference": Workload(reference_heap.build, (1_000_000,)),
    "training": Workload(training_heap.build, (32,), "[0]"),
    "tensors": Workload(tensors, (50_000, 200_000)),
    "autograd": Workload(autograd, (50_000, 200_000), "['total']"),
    "string-keys": Workload(string_keys, (250_000, 1_000_000)),
    "ints": Workload(ints, (2_500_000, 10_000_000)),
    "chain": Workload(chain, (250_000, 1_000_000)),
    "garbage-cycles": Workload(garbage_cycles, (25_000, 100_000), is_garbage=True),
    "holders": Workload(holders, (25_000, 100_000), "[0]"),
    "named-holders": Workload(named_holders, (25_000, 100_000)),
    "borrowed": Workload(borrowed, (25_000, 100_000)),
    "linked": Workload(linked, (15_000,)),
    "threads": Workload(threads, (250, 1_000)),
    "distilgpt2": Workload(distilgpt2, (128,), "['logits']"),
}
