"""Asks about an array under an object whose traverse misbehaves in the given way."""

import gc
import sys

import misbehaving
import numpy as np

import heapgraph

gc.disable()


class Box:
    pass


liar = misbehaving.Liar()
liar.held = Box()
liar.held.data, liar.mode = np.zeros(9999), int(sys.argv[1])
snapshot = heapgraph.snapshot()
liar.mode = 0
answer = snapshot.retainers(liar.held.data)
print(
    answer.verdict,
    [r.name for r in answer.cut] == [".data"],
    any("No line" not in note for note in answer.notes),
)
