"""Stores losses after backward(), and holds the answers against what malloc gets back."""

import contextlib
import ctypes
import gc
import io
import sys

import torch

import heapgraph
from heapgraph._wording import format_bytes
from heapgraph.cli.main import main


class MallocInfo(ctypes.Structure):
    _fields_ = (
        ("before", ctypes.c_int * 4),
        ("mapped", ctypes.c_int),
        ("between", ctypes.c_int * 2),
    )
    _fields_ += (("in_use", ctypes.c_int), ("after", ctypes.c_int * 2))


def in_use():
    mallinfo = ctypes.CDLL(None).mallinfo
    mallinfo.restype = MallocInfo
    return mallinfo().in_use + mallinfo().mapped


model, losses, total = torch.nn.Sequential(*[torch.nn.Linear(16, 16) for _ in range(10)]), [], 0
for _ in range(200):
    loss = model(torch.ones(4, 16)).square().mean()
    loss.backward()
    if sys.argv[1] == "losses":
        losses.append(loss)
    else:
        total = total + loss
del loss

snapshot, path = heapgraph.snapshot(), f"__main__.{sys.argv[1]}"
snapshot.save("file")
of_objects = next(row for row in snapshot.holders("python") if path in str(row))
of_storages = next(row for row in snapshot.holders() if path in str(row))
for row in (of_storages, of_objects):
    answer = snapshot.retainers(row)
    text, promised = str(answer), answer.freed_bytes["python"]
    assert text.startswith(format_bytes(row.retained_bytes)) and "loss.item()" in text, text
    assert promised >= 0.99 * of_objects.retained_bytes["python"], text
    assert f"{format_bytes({'python': promised})}." in text, text
    print(text)
with contextlib.redirect_stdout(io.StringIO()) as output:
    main(["retainers", "file", of_objects.path.to_dict()["expression"]])
assert output.getvalue() == f"{text}\n", output.getvalue()
assert list(snapshot.retainers(of_storages.storages[0]).freed_bytes) == ["cpu"]

gc.collect()
before = in_use()
losses.clear()
total = 0
gc.collect()
assert 0.7 < promised / (before - in_use()) < 1.3, (promised, before - in_use())
