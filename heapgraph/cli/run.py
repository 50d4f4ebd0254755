"""`heapgraph run`, which starts a program that saves its own snapshots."""

import importlib.util
import os
from argparse import Namespace
from pathlib import Path
from typing import NoReturn

import numpy as np

from heapgraph._failures import explain
from heapgraph.cli.values import InputError
from heapgraph.graph.file import SUFFIX
from heapgraph.jobs.run.launch import Program
from heapgraph.jobs.run.settings import Settings
from heapgraph.system.family import lineage_of

DIRECTORY = "heapgraph-snapshots"
KEEP = 10


def prepare_directory(directory: Path) -> None:
    """Create the output directory and check that it is writable, so as to fail before the job."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        why = "it is a file" if isinstance(error, FileExistsError) else explain(error)
        raise InputError(f"cannot save snapshots in {directory}: {why}") from None
    if not os.access(directory, os.W_OK | os.X_OK):
        raise InputError(f"cannot save snapshots in {directory}: it is not writable")


def job_settings(directory: str, **chosen: object) -> Settings:
    """Make the settings for a program that this command is to start. Unchosen options are off."""
    usual = {"compress": False, "interval": None, "above": None, "keep": KEEP, "stacks": False}
    return Settings(
        directory=os.path.abspath(os.path.expanduser(directory)),
        root="".join(lineage_of(os.getpid(), 1)),
        numpy_folder=str(Path(np.__file__).parents[1]),
        rank_above=None,
        **usual | chosen,
    )


def run(options: Namespace) -> NoReturn:
    """Check the options of `heapgraph run`, and start the user's program. It does not return."""
    if options.keep and not (options.interval or options.above or options.children):
        raise InputError(
            "--keep limits the files of --interval, --above and --children; none was given"
        )
    if options.output.endswith(SUFFIX):
        raise InputError("-o takes a directory, since a run may save several snapshots")
    if options.children and not hasattr(os, "register_at_fork"):
        raise InputError("--children is not available on this system")
    if options.stacks and importlib.util.find_spec("torch") is None:
        raise InputError("--stacks watches torch's operators, and torch is not installed")
    program = Program(options.script, options.arguments, is_module=options.module)
    settings = job_settings(
        options.output,
        redact=options.redact,
        compress=options.compress,
        signal=options.signal,
        interval=options.interval,
        above=options.above,
        keep=options.keep or KEEP,
        stacks=options.stacks,
        children=options.children,
    )
    prepare_directory(Path(settings.directory))
    program.run(settings)
