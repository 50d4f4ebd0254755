"""The public `diagnose()`, which judges a step function or a job's snapshots."""

import os
from collections.abc import Callable, Iterable

from heapgraph._devices import checked_device_name
from heapgraph._guard import Suspension, guarded_with_exit
from heapgraph._snapshot import Snapshot
from heapgraph.diagnoses.saved import diagnose_directory, diagnose_snapshots
from heapgraph.diagnoses.steps import diagnose_step
from heapgraph.graph.atomic import PathLike
from heapgraph.results.base import details_of
from heapgraph.results.diagnosis import Diagnosis
from heapgraph.timelines.directory import read_directory

Subject = Callable[[], object] | Snapshot | PathLike | Iterable[PathLike | Snapshot]


@guarded_with_exit
def diagnose(outside: Suspension, source: Subject, *, device: object = None) -> Diagnosis:
    """Say whether anything is wrong with a job's memory, and which lines to change.

    `source` is a step, which is called repeatedly; a directory of snapshots; or one or more
    Snapshots or their files. With `device`, only that device's memory is judged.
    """
    name = checked_device_name(device)
    if isinstance(source, str | os.PathLike) and os.path.isdir(path := os.path.expanduser(source)):
        found = diagnose_directory(read_directory(path), name, lambda _: None)
    elif isinstance(source, str | os.PathLike | Snapshot):
        found = diagnose_snapshots([source], name)
    elif callable(source):
        found = diagnose_step(outside, source, name)
    elif isinstance(source, Iterable):
        found = diagnose_snapshots(source, name)
    else:
        kind = type(source).__name__
        raise TypeError(f"diagnose() takes a step to call, snapshots or a path, not a {kind}")
    for problem in found.problems:  # a running job may delete its file before that is wanted
        details_of(problem).command()
    return found
