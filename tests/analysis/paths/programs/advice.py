"""Advice is given only where following it frees the memory. Each function checks one kind."""

import atexit
import functools
import gc
import types

import numpy as np
import torch
from torch.multiprocessing.reductions import StorageWeakRef

import heapgraph

job, SIZE = types.SimpleNamespace(), 40_009


def said():
    """The overview, and the answer for the one storage of SIZE floats."""
    snapshot = heapgraph.snapshot()
    (storage,) = (each for each in snapshot.storages() if each.nbytes == 4 * SIZE)
    return f"{snapshot}\n{snapshot.retainers(storage)}"


def watch(tensor):
    job.watch = StorageWeakRef(tensor.untyped_storage())
    return tensor


def is_freed():
    gc.collect()
    return job.watch.expired()


def slices():
    job.parts = list(watch(torch.ones(SIZE)).split(SIZE // 5))
    assert "A slice" not in said()
    del job.parts[1:]
    assert "A slice" in said()
    job.parts[0] = job.parts[0].clone()
    assert is_freed()
    job.whole = np.ones(SIZE, "f")
    job.parts = [job.whole[:5]]
    assert "A slice" not in said()
    del job.whole
    assert "A slice" in said()


def a_gradient_that_only_a_graph_holds():
    weight = torch.nn.Parameter(torch.ones(SIZE, dtype=torch.float64))
    job.loss = weight.sum()
    job.loss.backward()
    weight.data = weight.data.half()
    weight.grad.data = watch(weight.grad.float())
    del weight
    text = said()
    assert "create_graph" not in text and "zero_grad" not in text and "A stored result" in text, (
        text
    )
    job.loss = job.loss.item()
    assert is_freed()


class Look(torch.nn.Module):
    def forward(self, x):
        job.text = said()
        return x


def a_forward_pass_that_is_running():
    job.model = torch.nn.Sequential(torch.nn.Linear(1, SIZE, bias=False).double(), Look())
    job.model[0].register_forward_hook(lambda _, __, output: output.float().exp().sum())
    job.model(torch.ones(1, dtype=torch.float64))
    assert "A stored result" not in job.text and "is using it" in job.text, job.text
    marked = [line for line in job.text.splitlines() if "<- drop" in line]
    assert all("advice.py" in line for line in marked), job.text


def a_loss_before_its_backward_and_a_sum_of_losses():
    loss = torch.ones(SIZE, requires_grad=True, dtype=torch.float64).float().exp().sum()
    assert "A stored result" not in said()
    total = 0
    total += loss
    del loss
    assert "A stored result" in said()


def hooks():
    job.layer = torch.nn.Linear(2, 2)
    handle = job.layer.register_forward_hook(functools.partial(print, watch(torch.ones(SIZE))))
    assert "remove()" in said()
    handle.remove()
    assert is_freed()
    torch.nn.utils.spectral_norm(job.layer)
    next(iter(job.layer._forward_pre_hooks.values())).kept = torch.ones(SIZE)
    assert "remove()" not in said()


def a_keeper_that_is_not_the_only_one():
    job.run = types.SimpleNamespace(cache=[watch(torch.ones(SIZE))])
    atexit.register(print, job.run)
    job.cached = functools.cache(lambda _: job.run)
    job.cached(1)
    del job.run
    text = said()
    assert "unregister" not in text and "unbounded" not in text, text
    atexit.unregister(print)
    assert "unbounded" in said()
    job.cached.cache_clear()
    assert is_freed()


for check in (
    slices,
    a_gradient_that_only_a_graph_holds,
    a_forward_pass_that_is_running,
    a_loss_before_its_backward_and_a_sum_of_losses,
    hooks,
    a_keeper_that_is_not_the_only_one,
):
    check()
    vars(job).clear()
    gc.collect()

loss = torch.ones(SIZE, requires_grad=True, dtype=torch.float64).float().exp().sum()
assert "A stored result" not in said(), "a script's loss is on its way to backward()"
