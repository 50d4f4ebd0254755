"""Leaves malloc with free space in one way. Prints the savings, and what trimming gives back."""

import ctypes
import json
import mmap
import sys
from pathlib import Path

import heapgraph

libc = ctypes.CDLL(None)


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def prepare():
    """Return small objects, which keep the holes between them from being given back."""
    pairs = [(b"x" * size, b"x" * (size // 30)) for size in [60_000] * 3000]
    return [small for _, small in pairs]


def look():
    snapshot = heapgraph.snapshot()
    print(json.dumps([each.nbytes for each in heapgraph.diagnose(snapshot).savings]))


if sys.argv[1] == "trimmed":
    kept, before = prepare(), resident()
    libc.malloc_trim(0)
    print(json.dumps([before - resident()]))
elif sys.argv[1] == "once":
    kept = prepare()
    look()
elif sys.argv[1] == "in_every_step":
    for _ in range(1):
        kept = prepare()
        look()
elif sys.argv[1] == "in_a_callback":

    def step(_):
        return prepare(), look()

    list(map(step, range(1)))
elif sys.argv[1] == "by_snapshots":
    kept = [[number] for number in range(1_000_000)]
    str([heapgraph.snapshot(), heapgraph.snapshot(), heapgraph.snapshot()][0])
    look()
