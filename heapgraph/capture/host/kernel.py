"""Reads the sizes that Linux gives for a process in /proc. Other systems give only a total."""

import sys

from heapgraph.capture._walker import read_file


def figures(path: str) -> dict[str, int]:
    """Read the sizes in a file such as /proc/self/status, in bytes."""
    return figures_in(read_file(path))


def figures_in(text: bytes) -> dict[str, int]:
    rows = (line.split() for line in text.splitlines() if line.endswith(b" kB"))
    return {row[0].decode("latin-1")[:-1]: int(row[1]) * 1024 for row in rows if row[1].isdigit()}


if sys.platform == "linux":

    def resident_total() -> int:
        return figures("/proc/self/status").get("VmRSS", 0)

else:
    import psutil

    def resident_total() -> int:
        return psutil.Process().memory_info().rss
