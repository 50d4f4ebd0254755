"""Says which process a snapshot is of: its name, its rank and its ancestors."""

import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

from heapgraph.capture.protocol import Reader
from heapgraph.capture.ranks import rank_number
from heapgraph.system import cpython
from heapgraph.system.introspect import member
from heapgraph.system.procfs import process_title

MAX_NAME_LENGTH = 200


class ProcessIdentity(NamedTuple):
    """The fields of `Metadata` that identify a process."""

    pid: int
    rank: int
    name: str
    parent: int
    lineage: list[str]


def pid_in(entry: str) -> int:
    """Return the pid of an entry of a lineage."""
    return int(entry.partition(":")[0])


def _name() -> str:
    """Name this process: by multiprocessing's name for it, its own title, or else its program."""
    if (name := cpython.worker_process_name()) is not None:
        return name
    if (title := process_title()) and [title] != sys.orig_argv[:1]:
        return title.strip()
    module, script = member("__main__", "__spec__", "name"), member("__main__", "__file__")
    module = module.removesuffix("__main__").rstrip(".") if type(module) is str else ""
    return module or (os.path.basename(script) if type(script) is str else "python")


def describe_process(readers: Sequence[Reader], pid: int, lineage: list[str]) -> ProcessIdentity:
    """Describe the process that is being captured, which is this one or the one it is a fork of."""
    name = next(filter(None, (reader.worker_name() for reader in readers)), "") or _name()
    parent = pid_in(lineage[1]) if len(lineage) > 1 else 0
    if not parent and pid == os.getpid():
        parent = os.getppid()
    return ProcessIdentity(pid, rank_number(), name[:MAX_NAME_LENGTH], parent, lineage)
