"""Says which process a snapshot is of: its name, its rank and its ancestors."""

import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

from heapgraph.capture._walker import read_file
from heapgraph.capture.host.stat import read_stat
from heapgraph.capture.protocol import Reader
from heapgraph.capture.ranks import rank_number

MOST_ANCESTORS = 16
LONGEST_NAME = 200


class Process(NamedTuple):
    """See `Metadata`."""

    pid: int
    rank: int
    name: str
    parent: int
    lineage: list[str]


def lineage_of(pid: int, most: int = MOST_ANCESTORS) -> list[str]:
    """A process and its ancestors as "pid:start time", since pids are reused. Linux only."""
    found: list[str] = []
    while len(found) < most and (stat := read_stat(pid)) is not None:
        found.append(f"{pid}:{stat.start_time}")
        pid = stat.parent
    return found


def pid_in(entry: str) -> int:
    """Of an entry of a lineage."""
    return int(entry.partition(":")[0])


def _global(module: str, name: str) -> object:
    found = sys.modules.get(module)
    return vars(found).get(name) if type(found) is ModuleType else None


def _field(thing: object, name: str) -> str:
    """Read past any __getattribute__."""
    try:
        value = object.__getattribute__(thing, name)
    except AttributeError:
        return ""
    return value if type(value) is str else ""


def _name() -> str:
    """multiprocessing's name for it, or the title that it has set, or else its program's."""
    if _global("multiprocessing.process", "_parent_process") is not None:
        return _field(_global("multiprocessing.process", "_current_process"), "_name")
    title = os.fsdecode(read_file("/proc/self/cmdline").partition(b"\0")[0])
    if title and [title] != sys.orig_argv[:1]:
        return title.strip()
    module = _field(_global("__main__", "__spec__"), "name").removesuffix("__main__").rstrip(".")
    script = _global("__main__", "__file__")
    return module or (os.path.basename(script) if type(script) is str else "python")


def describe_process(readers: Sequence[Reader], *, in_child: bool) -> Process:
    """Describe this process, or in a child the one that it is a fork of."""
    pid = os.getppid() if in_child else os.getpid()
    lineage = lineage_of(pid)
    name = next(filter(None, (reader.worker_name() for reader in readers)), "") or _name()
    parent = pid_in(lineage[1]) if len(lineage) > 1 else 0
    if not parent and not in_child:
        parent = os.getppid()
    return Process(pid, rank_number(), name[:LONGEST_NAME], parent, lineage)
