"""Searches a heap that training has churned, again and again, for false tensors and false paths.

Arguments: the steps before the first snapshot, and the number of snapshots. Each snapshot has new
decoys, at addresses that old pointers may still have: tensors whose true holders cannot be seen.
"""

import ctypes
import gc
import json
import sys
from collections import Counter
from functools import partial

import torch
from holder_catalogue import HELD, NBYTES, any_pybind11_object, future, group, script_module, work

import heapgraph

DECOYS, DECOY_SIZE = 20, 1013
DELETER = 7 * 8  # in a DLManagedTensor
api = ctypes.pythonapi
api.PyCapsule_GetPointer.restype = ctypes.c_void_p

group()
layers = [torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.LayerNorm(16)) for _ in range(8)]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers), bucket_cap_mb=0.003)
optimizer = torch.optim.Adam(model.parameters())


def train(steps):
    for step in range(steps):
        model(torch.ones(1 + step % 5, 16)).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def plant_decoys():
    """Returns the functions that release them."""
    releases = []
    for _ in range(DECOYS // 2):
        leaked = ctypes.py_object(torch.ones(DECOY_SIZE))
        api.Py_IncRef(leaked)
        releases.append(partial(api.Py_DecRef, ctypes.c_void_p(id(leaked.value))))
        capsule = ctypes.py_object(torch.utils.dlpack.to_dlpack(torch.ones(DECOY_SIZE)))
        export = api.PyCapsule_GetPointer(capsule, b"dltensor")
        api.PyCapsule_SetDestructor(capsule, None)
        deleter = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(
            ctypes.c_void_p.from_address(export + DELETER).value
        )
        releases.append(partial(deleter, export))
    return releases


def sizes(snapshot):
    return Counter(each.nbytes for each in snapshot.find("Storage"))


train(int(sys.argv[1]))
gc.collect()
usual, seen = sizes(heapgraph.snapshot(native=True)), Counter()
for number in range(int(sys.argv[2])):
    train(5)
    releases, plant = plant_decoys(), (future, work, script_module, any_pybind11_object)[number % 4]
    plant()
    gc.collect()
    snapshot = heapgraph.snapshot(native=True)
    expected = usual + Counter({4 * DECOY_SIZE: DECOYS, NBYTES: 1})
    seen["false tensors"] += (sizes(snapshot) - expected).total()
    for nbytes in sizes(snapshot) - expected:
        alike = [each for each in snapshot.storages() if each.nbytes == nbytes]
        print(*map(snapshot.retainers, alike[-40:]), file=sys.stderr)
    seen["missed tensors"] += (expected - sizes(snapshot)).total()
    for storage in snapshot.storages():
        if storage.nbytes == 4 * DECOY_SIZE:
            answer = snapshot.retainers(storage)
            if any(each.name == "(C++)" for path in answer.paths for each in path.references):
                seen["false paths"] += 1
                print(answer, file=sys.stderr)
        elif storage.nbytes == NBYTES:
            answer = snapshot.retainers(storage)
            is_right = [each.name for each in answer.cut] == [f"[{plant.__name__!r}]"]
            is_guess = not answer.cut and not answer.freed_bytes and "possibly held" in str(answer)
            seen["confirmed" if is_right else "guessed" if is_guess else "false paths"] += 1
            if not is_right:
                print(answer, file=sys.stderr)
    # The model is held by its wrapper and its optimizer, and by nothing else in C++.
    weights = snapshot.retainers(layers[number % 8][0].weight)
    starts = {path.root.type_name for path in weights.paths}
    seen["false paths"] += bool(starts & {"static variable", "thread-local variable"})
    seen["unexplained weights"] += "unknown native holder" in str(weights)
    for release in releases:
        release()
    HELD.clear()
print(json.dumps(seen))
