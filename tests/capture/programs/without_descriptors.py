"""Saves a snapshot while every descriptor is in use, with or without the call close_range."""

import contextlib
import ctypes
import os
import resource
import struct
import sys

import heapgraph
from heapgraph.system.forked_work import ForkedWork

CLOSE_RANGE, NO_SUCH_CALL, ALLOW = 436, 0x50026, 0x7FFF0000
if sys.argv[1] == "refused":  # as by a kernel before 5.9
    libc = ctypes.CDLL(None)
    rules = [(0x20, 0, 0, 0), (0x15, 1, 0, CLOSE_RANGE), (6, 0, 0, ALLOW), (6, 0, 0, NO_SUCH_CALL)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    assert libc.prctl(38, 1, 0, 0, 0) == 0  # no new privileges; then a filter on this process
    assert libc.prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(code)), 0, 0) == 0

held = [os.dup2(1, 500)]  # above the limit
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
with contextlib.suppress(OSError):
    while True:
        held.append(os.open(os.devnull, os.O_RDONLY))
heapgraph.snapshot_in_background("file").result()
assert len(ForkedWork(lambda _: os.listdir("/proc/self/fd"), 60).result()) == 4
for descriptor in held:
    os.close(descriptor)
