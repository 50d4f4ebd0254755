"""Measures how many of the cores that this process may use are idle.

`root` stands for `/`, so that tests can use copies of the kernel's files.
"""

from __future__ import annotations

import os
from time import monotonic

from heapgraph.system._process import read_file

MIN_SECONDS = 0.4  # over which the kernel's counters are precise enough
IDLE, WAITING_FOR_DISK = 4, 5  # among the words of a core's line


def _allowed_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _idle_seconds(root: str) -> float | None:
    """Return how long the allowed cores have been idle in all, or None if that is not known."""
    names = {b"cpu%d" % core for core in _allowed_cores()}
    rows = (line.split() for line in read_file(f"{root}/proc/stat").split(b"\n"))
    ticks = [int(row[IDLE]) + int(row[WAITING_FOR_DISK]) for row in rows if row and row[0] in names]
    return sum(ticks) / os.sysconf("SC_CLK_TCK") if ticks else None


def _quota_of(folder: str) -> tuple[float, float] | None:
    """Return the cores that a cgroup may use and its CPU seconds so far; None without a quota."""
    if words := read_file(f"{folder}/cpu.max").split():
        used = read_file(f"{folder}/cpu.stat").partition(b"usage_usec")[2].split()[:1]
        words, unit = words + used, 1e-6
    else:
        names = "cpu.cfs_quota_us", "cpu.cfs_period_us", "cpuacct.usage"
        words, unit = [read_file(f"{folder}/{name}").strip() for name in names], 1e-9
    if len(words) != 3 or not all(map(bytes.isdigit, words)):
        return None
    quota, period, usage = map(int, words)
    return quota / period, usage * unit


def _groups_with_quota(root: str) -> list[str]:
    """List the folders of this process's cgroup and its ancestors that have a quota of CPU time."""
    folders = []
    for line in read_file(f"{root}/proc/self/cgroup").decode(errors="surrogateescape").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            parts = path.rstrip("/").split("/")
            paths = ("/".join(parts[: depth + 1]) for depth in range(len(parts)))
            folders += [f"{root}/sys/fs/cgroup/{controllers}{each}" for each in paths]
    return [folder for folder in folders if _quota_of(folder)]


class SpareCores:
    """The CPU time that nobody has used of late, as a number of cores."""

    def __init__(self, root: str = "") -> None:
        self._root, self._groups = root, _groups_with_quota(root)
        self._count, self._measured_at = 0.0, monotonic()
        self._unused = self._unused_seconds(self._measured_at)

    def _unused_seconds(self, now: float) -> list[float]:
        """Read counters that rise by the time left unused: of the cores, and of each quota."""
        idle = _idle_seconds(self._root)
        quotas = filter(None, map(_quota_of, self._groups))
        return [] if idle is None else [idle, *(cores * now - used for cores, used in quotas)]

    def measure(self, now: float) -> float:
        """Return the average since the last measurement, or that one again if it is very recent."""
        if (seconds := now - self._measured_at) >= MIN_SECONDS:
            before, self._unused, self._measured_at = self._unused, self._unused_seconds(now), now
            gains = [new - old for old, new in zip(before, self._unused, strict=False)]
            load = 0.0 if gains else os.getloadavg()[0]
            self._count = min(gains) / seconds if gains else len(_allowed_cores()) - load
        return self._count
