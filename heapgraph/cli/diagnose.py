"""The `diagnose` command. It judges saved snapshots, and passes a program or a pid to `live.py`."""

import os
import zipfile
from argparse import Namespace

from heapgraph._snapshot import opened
from heapgraph.cli.arguments import check_device
from heapgraph.cli.directories import open_directory
from heapgraph.cli.live import diagnose_pid, diagnose_program
from heapgraph.cli.terminal import progress
from heapgraph.cli.values import InputError
from heapgraph.cli.verdict import show_diagnosis
from heapgraph.diagnoses.saved import diagnose_directory, diagnose_snapshots
from heapgraph.graph import file
from heapgraph.graph.errors import SnapshotFileError
from heapgraph.results.diagnosis import Diagnosis
from heapgraph.timelines.directory import read_file_summary


def names_snapshots(word: str) -> bool:
    """Return whether an argument is a snapshot or a directory of them, and not a program."""
    path = os.path.expanduser(word)
    if os.path.isdir(path):
        return not os.path.isfile(os.path.join(path, "__main__.py"))
    if path.endswith(file.SUFFIX):
        return True
    try:  # a snapshot may have been renamed, and a program may be a ZIP archive too
        return os.path.isfile(path) and zipfile.is_zipfile(path) and bool(file.read_facts(path))
    except SnapshotFileError:
        return False


def _diagnose_directory(path: str, device: str | None, redact: bool) -> Diagnosis:
    directory = open_directory(path)
    files = [each for process in directory.processes for each in process.files]
    check_device(device, {name for each in files for name in each.facts.devices}, has_python=True)
    with progress(f"Reading {path}") as update:
        return diagnose_directory(directory, device, update, redacted=redact)


def _diagnose_files(paths: list[str], device: str | None, redact: bool) -> Diagnosis:
    if any(map(os.path.isdir, paths)):
        raise InputError("give one directory, or any number of files")
    with progress("Reading"):
        known = {name for path in paths for name in read_file_summary(path).facts.devices}
        check_device(device, known, has_python=True)
        sources = (opened(path, redact=True) if redact else path for path in paths)
        return diagnose_snapshots(sources, device)


def _diagnose_saved(options: Namespace) -> int:
    if options.seconds or options.output:
        raise InputError("--for and -o go with a program or --pid, not with saved snapshots")
    paths = [os.path.expanduser(each) for each in options.subjects]
    if len(paths) == 1 and os.path.isdir(paths[0]):
        found = _diagnose_directory(paths[0], options.device, options.redact)
    else:
        found = _diagnose_files(paths, options.device, options.redact)
    return show_diagnosis(found, as_json=options.json)


def diagnose(options: Namespace) -> int:
    """Print the diagnosis of a program, a pid or saved snapshots, and return the exit status."""
    if options.pid and (options.subjects or options.module):
        raise InputError("give either --pid, or a program or snapshots")
    if options.pid:
        return diagnose_pid(options)
    if not options.subjects:
        raise InputError("give a program, --pid or snapshots (see `heapgraph diagnose --help`)")
    if options.module or not names_snapshots(options.subjects[0]):
        return diagnose_program(options)
    return _diagnose_saved(options)
