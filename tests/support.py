"""Helpers that let a test read as a picture of its heap."""

import gc
import mmap
import os
import re
import subprocess
import textwrap
from contextlib import contextmanager
from pathlib import Path

import forking
import pytest

import heapgraph

try:
    import torch
except ImportError:
    torch = None

TESTS = Path(__file__).parent
TORCH_RELEASE = tuple(map(int, torch.__version__.split(".")[:2])) if torch else ()

needs_torch = pytest.mark.skipif(torch is None, reason="needs torch")
needs_later_torch = pytest.mark.skipif(TORCH_RELEASE < (2, 10), reason="see docs/limits.md on 2.8")
needs_api_graphs = pytest.mark.skipif(TORCH_RELEASE < (2, 10), reason="needs torch 2.10 or later")


class Box:
    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)


def names(path):
    """A path's reference names, without the last step from a tensor to its storage."""
    return [reference.name for reference in path.references if reference.name != "storage"]


def watch(tensor):
    """Ground truth: `.expired()` says whether the tensor's memory has really been freed."""
    from torch.multiprocessing.reductions import StorageWeakRef

    return StorageWeakRef(tensor.untyped_storage())


def _resident_of(path):
    """The kernel's count of the resident bytes of this process's mapping of a file."""
    maps = Path("/proc/self/smaps").read_text()
    return 1024 * int(re.search(r"Rss: +(\d+)", maps.partition(f"{path}\n")[2])[1])


def assert_counts_as_resident(path, nbytes_of, native=False):
    """The kernel may drop a file's pages at any time, so it is asked before and after."""
    before, snapshot = _resident_of(path), heapgraph.snapshot(native=native)
    after = _resident_of(path)
    # The last page is the file's only in part.
    assert after - mmap.PAGESIZE < nbytes_of(snapshot) <= before
    return snapshot


@contextmanager
def collector_off():
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def run_python(source, *arguments, cwd=None, env=None, timeout=180, check=True):
    """Run a script in a process whose heap and output are the test's alone.

    The process is a fork (see `forking.py`), unless there is an `env` or the test is marked `fresh`.
    """
    return _run(["-c", textwrap.dedent(source), *arguments], cwd, env, timeout, check)


def run_program(path, *arguments, cwd=None, env=None, timeout=240, check=True):
    """Run a file, as `run_python` runs a script."""
    return _run([path, *arguments], cwd, env, timeout, check)


def _run(arguments, cwd, env, timeout, check):
    arguments, cwd = list(map(str, arguments)), cwd or os.curdir
    if env is None and (server := forking.server_for(arguments, cwd)):
        result = server.run(arguments, cwd, timeout)
    else:
        result = subprocess.run(
            [*forking.PYTHON, *arguments],
            capture_output=True,
            text=True,
            cwd=cwd,
            env=os.environ | (env or {}),
            timeout=timeout,
        )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def top_holders(directory):
    """The largest holder in each snapshot of a directory, in the order that they were saved."""
    snapshots = map(heapgraph.load, sorted(directory.glob("*.heapgraph")))
    return [snapshot.holders()[0].path.to_dict()["expression"] for snapshot in snapshots]


def outputs_shown_in(page):
    """The blocks of output in a page of the manual."""
    return re.findall(r"```text\n(.*?)```", (TESTS.parent / "docs" / page).read_text(), re.DOTALL)
