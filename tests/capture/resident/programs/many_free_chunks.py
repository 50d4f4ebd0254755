"""Leaves many small chunks and a large one free in malloc, and checks what snapshots find."""

from planting import MIB, allocate, is_near, libc

import heapgraph

M_MMAP_THRESHOLD = -3
libc.mallopt(M_MMAP_THRESHOLD, 32 * MIB)

# A list of the small ones fits only in the large one, which malloc would then move to another bin.
for address in [*allocate(200_000, 200), *allocate(2, 24 * MIB)][::2]:
    libc.free(address)
saved = heapgraph.snapshot_in_background("file").result()
for snapshot in heapgraph.snapshot(native=False), heapgraph.load(saved):
    parts = snapshot.host.parts
    assert is_near(parts["malloc's free space"], 24 * MIB + 100_000 * 208), parts
print("found")
