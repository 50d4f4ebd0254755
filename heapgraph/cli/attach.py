"""`heapgraph attach`."""

import os
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from heapgraph.cli.terminal import progress, show, tell
from heapgraph.cli.values import InputError
from heapgraph.graph.file import SUFFIX
from heapgraph.jobs.attach.errors import AttachError, NotPython
from heapgraph.jobs.attach.request import TargetHasEnded, check_target, request_snapshot
from heapgraph.jobs.recorder import MAX_AT_ONCE
from heapgraph.system.family import descendants_of, is_snapshot_child
from heapgraph.system.remote import ignoring_ctrl_z


def _save(pid: int, output: Path, options: Namespace) -> str:
    return request_snapshot(pid, output, options.timeout, options.redact, options.compress)


def _attach_to_job(output: Path, options: Namespace) -> None:
    """Save a snapshot of a process and of each Python below it, and print the files' paths."""
    below = descendants_of(options.pid).items()
    pids = [options.pid, *(pid for pid, stat in below if not is_snapshot_child(stat))]
    pool = ThreadPoolExecutor(MAX_AT_ONCE)
    try:
        with ignoring_ctrl_z(), progress(f"Waiting for process {options.pid} and those below it"):
            saves = [pool.submit(_save, pid, output, options) for pid in pids if pid != os.getpid()]
            errors = [each.exception() for each in saves]
    finally:
        pool.shutdown(cancel_futures=True)
    paths = [each.result() for each in saves if not isinstance(each.exception(), AttachError)]
    for path in paths:
        show(path)
    failures = [e for e in errors if e and not isinstance(e, NotPython | TargetHasEnded)]
    if not paths:
        raise failures[0] if failures else AttachError(f"no Python runs in or below {options.pid}")
    for failure in failures:
        tell(str(failure))
    if failures:
        raise AttachError(f"only {len(paths)} of {len(paths) + len(failures)} processes were saved")


def attach(options: Namespace) -> int:
    """Save a snapshot of a running process, or of a whole job, and print each file's path."""
    check_target(options.pid)
    output = Path(os.path.abspath(os.path.expanduser(options.output)))
    if not options.children:
        with progress(f"Waiting for process {options.pid}"):
            path = _save(options.pid, output, options)
        show(path)
    elif output.name.endswith(SUFFIX):
        raise InputError("with --children, -o takes a directory, since each process has a file")
    else:
        _attach_to_job(output, options)
    return 0
