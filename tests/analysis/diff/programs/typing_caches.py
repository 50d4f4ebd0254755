"""Fills typing's caches in one way. Prints the bytes of a diff's rows, and a check's verdict."""

import gc
import itertools
import os
import sys
from typing import Annotated, List, Literal, Optional  # noqa: UP035

import heapgraph

numbers = itertools.count()


class Marker:
    def __init__(self):
        self.seen = []

    def __eq__(self, other):
        return type(other) is Marker

    def __hash__(self):
        return 0


step = {
    "aliases": lambda: List[Literal[next(numbers)]],  # noqa: UP006
    "classes": lambda: Optional[type("Model", (), {"data": bytearray(20_000)})],  # noqa: UP045
    "metadata": lambda: Annotated[int, os.urandom(20_000)],
    "one entry": lambda: Annotated[int, Marker()].__metadata__[0].seen.append(bytearray(20_000)),
}[sys.argv[1]]

step()
gc.collect()
earlier = heapgraph.snapshot()
for _ in range(30):
    step()
gc.collect()
print(sum(row.retained_bytes["python"] for row in heapgraph.snapshot().diff(earlier).grown))
try:
    heapgraph.assert_no_leak(step, 10)
except heapgraph.LeakError:
    print("leak")
else:
    print("bounded")
