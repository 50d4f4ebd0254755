"""Memory is planted in each part in turn, and must show in that part and in no other."""

import ctypes
import mmap
import os
import sys
import threading
from pathlib import Path

import numpy as np
from planting import MIB, allocate, fragment, is_near, resident, touched

import heapgraph

SIZE, KEPT = 64 * MIB, []
IS_GLIBC = "LD_PRELOAD" not in os.environ
# tcmalloc's statistics count pages that were never touched, and its mappings are not known.
SLACK = 0.4 if "tcmalloc" in os.environ.get("LD_PRELOAD", "") else 0.1


def sparse_pools():
    strings = [str(number).rjust(450) for number in range(SIZE // 512)]
    return strings[::31]


def mapped_file():
    Path("file").write_bytes(b"x" * SIZE)
    with open("file", "rb") as stream:
        mapping = mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ)
    return mapping, sum(mapping[:: mmap.PAGESIZE])


def deep_thread():
    ready, dirty = threading.Event(), ctypes.PyDLL(None).memset

    def run():
        top = threading.get_ident()  # its record is at the top of its stack
        dirty(ctypes.c_void_p(top - 8 * MIB), 1, ctypes.c_size_t(7 * MIB))
        ready.set()
        threading.Event().wait()

    threading.Thread(target=run, daemon=True).start()
    ready.wait()


def stacks():
    threading.stack_size(9 * MIB)
    return [deep_thread() for _ in range(9)]


def untouched():
    """Pages that were never written are nobody's, whether or not they were read."""
    zeros = np.zeros(4 * SIZE, np.uint8)
    return zeros, zeros[: 2 * SIZE].max(), bytes(4 * SIZE), allocate(1, SIZE)


PLANTS = [
    ("tensors and arrays", lambda: [np.ones(SIZE // 16, np.uint8) for _ in range(16)]),
    ("Python objects", lambda: [str(n).rjust(450) for n in range(SIZE // 512)]),
    ("Python objects", lambda: [str(n).rjust(2**16) for n in range(SIZE // 2**16)]),
    ("other malloc blocks", lambda: allocate(SIZE // 8000, 8000)),
    ("other malloc blocks", lambda: allocate(2, SIZE // 2)),
    ("shared memory", lambda: touched(mmap.mmap(-1, SIZE))),
    ("other anonymous mappings", lambda: touched(mmap.mmap(-1, SIZE, mmap.MAP_PRIVATE))),
    ("thread stacks", stacks),
    ("Python's free space", sparse_pools),
    ("mapped files and libraries", mapped_file),
    *[("malloc's free space", lambda: fragment(SIZE))] * IS_GLIBC,
]


def look():
    if sys.argv[1] == "live":
        before, snapshot = resident(), heapgraph.snapshot(native=False)
    else:
        before, snapshot = (
            resident(),
            heapgraph.load(heapgraph.snapshot_in_background("s").result()),
        )
    host = snapshot.host
    assert sum(host.parts.values()) == host.resident and min(host.parts.values()) > 0
    assert abs(host.resident - before) < 3 * MIB, (host, before)
    return snapshot


look().diff(look())
for part, plant in PLANTS:
    earlier = look()
    if IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
        earlier = look()
    KEPT.append(plant())
    change = look().diff(earlier)
    assert sum(change.bytes_by_part.values()) == change.resident_bytes
    assert is_near(change.bytes_by_part.get(part, 0), SIZE, SLACK), (part, str(change))
    others = change.bytes_by_part.keys() - {part, "heapgraph's own", "malloc's free space"}
    assert all(abs(change.bytes_by_part[each]) < SLACK * SIZE for each in others), (
        part,
        str(change),
    )
    headline = str(change).partition("\n")[0]
    assert " memory grew by " in headline or headline.startswith("+64.0 MiB on cpu"), headline

if IS_GLIBC:
    earlier = look()
    KEPT.append(untouched())
    parts = look().diff(earlier).bytes_by_part
    assert is_near(parts["other malloc blocks"], SIZE), parts
    assert max(parts.get("tensors and arrays", 0), parts.get("Python objects", 0)) < SIZE / 10, (
        parts
    )
print(look().graph.facts.malloc)
