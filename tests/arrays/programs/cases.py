"""Runs a program's cases, and has the checks that every library of tensors must pass."""

import gc
import sys
from pathlib import Path

import heapgraph

MIB = 2**20
HAS_TORCH = sys.argv[1] == "beside_torch"
if not HAS_TORCH:
    sys.modules["torch"] = None


def counted(snapshot, least=2**18):
    """The bytes of the storages that are large enough to be a case's."""
    return sum(storage.nbytes for storage in snapshot.storages() if storage.nbytes >= least)


def failure_of(call):
    try:
        call()
    except heapgraph.LeakError as error:
        return str(error)
    return ""


def check_entry_points(make):
    """`make` gives a new tensor of 1 MiB."""
    history = [make()]

    def leaks_once():
        with heapgraph.no_leaks():
            history.append(make())

    def is_tidy():
        with heapgraph.no_leaks():
            make()

    message = failure_of(leaks_once)
    assert "outlives it: 1.0 MiB on cpu" in message and "history" in message, message
    assert "<- drop this" in message and not failure_of(is_tidy), message
    earlier = heapgraph.snapshot()
    message = failure_of(lambda: heapgraph.assert_no_leak(lambda: history.append(make()), 3, 1000))
    assert "+1.0 MiB per call on cpu" in message and "history" in message, message
    heapgraph.assert_no_leak(make, 3, 1000)

    later = heapgraph.load(heapgraph.snapshot_in_background("later").result())
    assert later.diff(earlier).grown[0].retained_bytes == {"cpu": (len(history) - 2) * MIB}
    later.to_html("report.html", earlier=earlier)
    assert "history" in Path("report.html").read_text()

    seen = []
    gc.collect()
    stop = heapgraph.observe_tensor_cycles(seen.append)
    loop = {"data": make()}
    loop["loop"] = loop
    del loop
    gc.collect()
    stop()
    assert len(seen) == 1 and "1.0 MiB on cpu" in seen[0]


def run(namespace, beside_torch):
    """Every function whose name starts with `check_`; or beside torch, only the one given."""
    if HAS_TORCH:
        import torch

        beside_torch(torch)
    for name, case in namespace.copy().items():
        if name.startswith("check_") and case is not check_entry_points and not HAS_TORCH:
            gc.collect()
            case()
    print("All cases ran.")
