"""Reads memory around a hole, and compares with what is there. The argument names an obstacle."""

import ctypes
import mmap
import platform
import resource
import struct
import sys

import numpy as np

import heapgraph
from heapgraph.system._memory import gather

PAGE, PAGES, HOLE = mmap.PAGESIZE, 64, 40
LOAD, JUMP_IF_EQUAL, RETURN, ALLOW, REFUSE, KILL = 0x20, 0x15, 6, 0x7FFF0000, 0x50001, 0x80000000
NO_NEW_PRIVILEGES, SET_SECCOMP, FILTER = 38, 22, 2
libc = ctypes.CDLL(None)


def nothing():
    pass


def seccomp():
    """Refuse process_vm_readv, as older Docker does. A call of process_vm_writev is fatal."""
    readv = {"x86_64": 310, "aarch64": 270}[platform.machine()]
    rules = [(LOAD, 0, 0, 0), (JUMP_IF_EQUAL, 2, 0, readv), (JUMP_IF_EQUAL, 2, 0, readv + 1)]
    rules += [(RETURN, 0, 0, action) for action in (ALLOW, REFUSE, KILL)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    assert not libc.prctl(NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    assert not libc.prctl(
        SET_SECCOMP, FILTER, struct.pack("HP", len(rules), ctypes.addressof(code))
    )
    facts = heapgraph.snapshot(native=True).graph.facts
    assert (facts.malloc, facts.search, facts.notes) == ("glibc", "done", []), facts


def no_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))


memory = np.frombuffer(mmap.mmap(-1, PAGES * PAGE), np.int64)
memory[:] = truth = np.arange(1, len(memory) + 1)
assert not libc.mprotect(ctypes.c_size_t(memory.ctypes.data + HOLE * PAGE), PAGE, 0)
random = np.random.default_rng(0)
globals()[sys.argv[1]]()

for words, count in [(1, 5000), (3, 5000), (700, 300), (20_000, 20)]:
    firsts = random.integers(0, len(memory) - words, count)
    expected = truth[firsts[:, None] + np.arange(words)]
    expected[(8 * (firsts + words) > HOLE * PAGE) & (8 * firsts < (HOLE + 1) * PAGE)] = 0
    assert np.array_equal(gather(memory.ctypes.data + 8 * firsts, words), expected), words
