"""Frees memory into torch's own mimalloc, and prints the growth and what heapgraph says of it.

Where torch has none, a copy of mimalloc under the name of torch's library stands in for it.
"""

import ctypes
import json
import sys

from planting import MIB, resident

import heapgraph

if sys.argv[1] == "torch":
    import torch

    def use_and_free(count):
        [torch.ones(MIB, dtype=torch.uint8) for _ in range(count)]

else:
    library = ctypes.CDLL("./libc10.so")
    library.mi_malloc.restype, library.mi_free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]

    def use_and_free(count):
        for block in [ctypes.memset(library.mi_malloc(MIB), 1, MIB) for _ in range(count)]:
            library.mi_free(block)


use_and_free(1)
earlier = heapgraph.snapshot(native=False)
before = resident()
use_and_free(300)
growth, later = resident() - before, heapgraph.snapshot(native=False)
print(
    json.dumps({"growth": growth, "diff": str(later.diff(earlier)), "host": later.host.to_dict()})
)
