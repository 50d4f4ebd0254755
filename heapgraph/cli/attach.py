"""`heapgraph attach`."""

import os
from argparse import Namespace
from pathlib import Path

from heapgraph.cli.run import prepare_directory
from heapgraph.cli.terminal import progress, show
from heapgraph.cli.values import InputError
from heapgraph.graph.file import SUFFIX
from heapgraph.jobs.attach.folder import open_directory
from heapgraph.jobs.attach.request import check_target, request_snapshot
from heapgraph.system.remote import other_user_of


def _is_taken(path: Path, user: int | None) -> bool:
    """Return whether a name exists, as far as that shows without following a link of `user`."""
    try:
        with open_directory(path.parent, user) as directory:
            os.lstat(path.name, dir_fd=directory)
    except OSError:  # the target looks again, and reports whatever is in the way
        return False
    return True


def attach(options: Namespace) -> int:
    """Have a running process save a snapshot, and print the file's path."""
    check_target(options.pid)
    output = Path(os.path.abspath(os.path.expanduser(options.output)))
    is_file, user = output.name.endswith(SUFFIX), other_user_of(options.pid)
    if is_file and _is_taken(output, user):
        raise InputError(f"{options.output} exists already; choose another name")
    if user is None:  # another user's process makes the directory itself, with its own rights
        prepare_directory(output.parent if is_file else output)
    with progress(f"Waiting for process {options.pid}"):
        path = request_snapshot(
            options.pid, output, options.timeout, options.redact, options.compress
        )
    show(path)
    return 0
