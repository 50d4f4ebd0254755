"""`heapgraph attach`."""

import os
from argparse import Namespace
from pathlib import Path

from heapgraph.cli.run import prepare_directory
from heapgraph.cli.terminal import progress, show
from heapgraph.cli.values import InputError
from heapgraph.graph.file import SUFFIX
from heapgraph.jobs.attach.request import check_target, request_snapshot


def attach(options: Namespace) -> int:
    check_target(options.pid)
    output = Path(os.path.abspath(os.path.expanduser(options.output)))
    is_file = output.name.endswith(SUFFIX)
    if is_file and os.path.lexists(output):
        raise InputError(f"{options.output} exists already; choose another name")
    prepare_directory(output.parent if is_file else output)
    with progress(f"Waiting for process {options.pid}"):
        path = request_snapshot(
            options.pid, output, options.timeout, options.redact, options.compress
        )
    show(path)
    return 0
