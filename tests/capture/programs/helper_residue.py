"""Prints the resident memory that snapshots with a helper thread leave behind, in MiB."""

import ctypes
import re
from pathlib import Path

import heapgraph


def resident():
    ctypes.CDLL(None).malloc_trim(0)
    return int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1]) // 1024


class Record:
    def __init__(self, number):
        self.table, self.function = {number: str(number)}, lambda: number


heapgraph.snapshot()
heap = [Record(number) for number in range(200_000)]
before = resident()
for _ in range(4):
    heapgraph.snapshot()
print(resident() - before)
