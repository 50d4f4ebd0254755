"""Lists the processes above and below a process. On other systems than Linux, it finds none."""

from __future__ import annotations

from time import monotonic

from heapgraph._guard import Hidden
from heapgraph.system.copies import EXCLUSIVE, Pages, PageSample
from heapgraph.system.procfs import (
    Stat,
    children_of,
    private_bytes,
    read_maps,
    read_sizes,
    read_stat,
    read_status,
)

MAX_ANCESTORS, MAX_DESCENDANTS = 16, 1024
LASTING_CHILD = "heapgraph-save"  # the name of a forked child that may outlive its parent
MIN_PRIVATE_BYTES = 2**25  # for a fork to be asked what it has copied
MAX_SECONDS = 0.25  # for measuring them; the kernel takes about 10 ms for each GiB of a process


def lineage_of(pid: int, limit: int = MAX_ANCESTORS) -> list[str]:
    """List a process and its ancestors as "pid:start time", since pids are reused. Linux only."""
    found: list[str] = []
    while len(found) < limit and (stat := read_stat(pid)) is not None:
        found.append(f"{pid}:{stat.start_time}")
        pid = stat.parent
    return found


def is_snapshot_child(stat: Stat) -> bool:
    """Return whether a process is one of heapgraph's own, which send no signal when they end."""
    return not stat.exit_signal or stat.name == LASTING_CHILD  # an orphan does send one


def is_fork_of(stat: Stat, parent: Stat | None) -> bool:
    """Return whether a process still runs the program that it has inherited from another."""
    return parent is not None and stat.stack_start == parent.stack_start


def descendants_of(pid: int) -> dict[int, Stat]:
    """Find a process's descendants, parents first, but nothing below heapgraph's own."""
    found: dict[int, Stat] = {}
    waiting = children_of(pid)
    while waiting and len(found) < MAX_DESCENDANTS:
        if (stat := read_stat(child := waiting.pop(0))) is not None:
            found[child] = stat
            waiting += [] if is_snapshot_child(stat) else children_of(child)
    return found


def outer_pids(pid: int) -> dict[int, int]:
    """Return our pid for each of a process's descendants, by the process's own pid for it."""

    def pids_of(each: int) -> list[str]:
        return read_status(each).get("NSpid", "").split()  # from our namespace inwards

    depth = len(pids_of(pid))
    inner = {each: pids_of(each)[depth - 1 : depth] for each in descendants_of(pid)}
    return {int(found[0]): each for each, found in inner.items() if found}


class MeasuredDescendants(Hidden):
    """The memory that a job's descendants have for themselves, at this moment."""

    def __init__(self, pid: int) -> None:
        self.processes: list[tuple[int, Stat, int]] = []  # with private bytes, or -1 if not known
        self.copies: Pages = []  # of the process's pages, by each of its forks
        own, sample = read_stat(pid), None
        deadline, descendants = monotonic() + MAX_SECONDS, descendants_of(pid)
        for child, stat in descendants.items():
            if not is_snapshot_child(stat):
                private = private_bytes(child) if monotonic() < deadline else None
                self.processes.append((child, stat, -1 if private is None else private))
                if is_fork_of(stat, own) and (private or 0) >= MIN_PRIVATE_BYTES:
                    sample = sample or PageSample(read_maps())
                    self.copies += sample.having(sample.entries(child), EXCLUSIVE)
        descendants |= descendants_of(pid) if self.processes else {}
        # If so the figures are too low, since a snapshot's child shares its parent's pages.
        self.are_saving = any(
            is_snapshot_child(stat) and stat.parent != pid for stat in descendants.values()
        )


class ParentState(Hidden):
    """What a forked child can learn of its parent only by asking the kernel, while it is so."""

    def __init__(self, pid: int) -> None:
        self.pid, self.lineage, self.sizes = pid, lineage_of(pid), read_sizes(pid)
        self.descendants = MeasuredDescendants(pid)
