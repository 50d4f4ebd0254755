"""The walker under stress. `make sanitize` runs these under ASan and UBSan too."""

import os
import subprocess
import sys
import sysconfig

import numpy as np
import pytest
from support import TESTS, needs_torch, run_python

import heapgraph
from heapgraph.capture import process

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@linux_only
@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("arguments", [["1000"], pytest.param(["40", "torch"], marks=needs_torch)])
def test_snapshots_of_a_busy_process_keep_memory_flat(program, arguments):
    most = int(os.environ.get("HEAPGRAPH_BUSY_SNAPSHOTS", "1000"))
    arguments = [str(max(12, int(arguments[0]) * most // 1000)), *arguments[1:]]
    result = program("busy_process", *arguments, timeout=1200)
    early, late = map(int, result.stdout.split())
    if "ASAN_OPTIONS" not in os.environ:  # which quarantines freed memory
        assert late - early < 8 * 2**20


PLACES = {
    "signal handler": "signal.signal(signal.SIGINT, look); signal.raise_signal(signal.SIGINT)",
    "gc callback": "gc.callbacks.append(look); gc.collect(); gc.callbacks.clear()",
    "__del__": "Dying()",
    "__del__ in a collection": "d = Dying(); d.me = [d]; del d; gc.collect()",
    "__del__ under an object array": "a = np.empty(1, object); a[0] = [[0], Dying(), [1]]; a[0] = None",
    "__del__ after an array's element is freed": "a = np.empty(1, object); a[0] = Dying()\n"
    "for _ in range(200): a[0] = [a[0]]\n"
    "Dying.__del__ = lambda _: look([b'A' * n for n in range(60) for _ in range(999)]); a[0] = None",
    "__del__ at a return": "(lambda first, dying, last: None)([0], Dying(), [1])",
    "sort key": "[[1], [0]].sort(key=lambda item: look() or item)",
    "trace function": "sys.settrace(look); (lambda: None)(); sys.settrace(None)",
    "atexit": "atexit.register(look)",
    "forked worker": "p = multiprocessing.get_context('fork').Process(target=look); p.start(); p.join()",
    "two threads": "ts = [threading.Thread(target=lambda: [look() for _ in range(5)]) for _ in 'ab']\n"
    "[t.start() for t in ts], [t.join() for t in ts]; assert gc.get_count()[0] >= 0",
}


@linux_only
@pytest.mark.parametrize("place", PLACES)
def test_a_snapshot_from_an_awkward_place(place):
    result = run_python(
        "import atexit, gc, multiprocessing, os, signal, sys, threading, heapgraph, numpy as np\n"
        "held = {'key': np.zeros(9999)}\n"
        "def look(*_):\n"
        "    snapshot = heapgraph.snapshot()\n"
        "    (storage,) = (s for s in snapshot.storages() if s.nbytes == 8 * 9999)\n"
        "    os.write(1, f'{snapshot.retainers(storage).cut[0].name}\\n'.encode())\n"
        "class Dying:\n"
        "    __del__ = look\n" + PLACES[place]
    )
    assert (set(result.stdout.split()), result.stderr) == ({"['key']"}, "")


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extension")
    source, include = (
        TESTS / "capture" / "programs" / "misbehaving.c",
        sysconfig.get_path("include"),
    )
    command = ["cc", "-shared", "-fPIC", f"-I{include}", source, "-o", folder / "misbehaving.so"]
    subprocess.run(command, check=True, env={"PATH": os.environ["PATH"]})
    return folder


@linux_only
@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (0, "reachable True False"),
        (1, "native True True"),
        (2, "reachable True False"),
        (3, "reachable True False"),  # it is asked only once
        (4, "native True False"),
        (5, "reachable True False"),
    ],
    ids=["honest", "fails", "repeats", "says more each time", "silent", "reports what it lacks"],
)
def test_a_type_whose_traverse_misbehaves(program, mode, expected, extension):
    path = os.pathsep.join(filter(None, [str(extension), os.environ.get("PYTHONPATH")]))
    output = program("lying_traverse", mode, env={"PYTHONPATH": path}).stdout
    assert output.startswith(expected)


@pytest.mark.slow
@pytest.mark.long
def test_each_allocation_of_the_walker_can_fail(program):
    result = program("failing_allocations")
    assert int(result.stdout) > 100


def test_a_heap_beyond_the_limits_gets_a_clear_error(monkeypatch):
    held = np.zeros(3)
    with monkeypatch.context() as patch:
        patch.setattr(process, "MAX_ROWS", 1000)
        with pytest.raises(OverflowError, match="at most 1,000 objects"):
            heapgraph.snapshot()
    assert heapgraph.snapshot().retainers(held).verdict == "reachable"


@linux_only
def test_ctrl_c_stops_the_walk_and_the_kernels(program):
    program("interrupted_native_code")


def test_a_helper_thread_changes_nothing_in_the_graph(program):
    program("two_walkers")


@pytest.mark.skipif("LD_PRELOAD" in os.environ, reason="needs glibc's malloc")
def test_a_helper_thread_leaves_no_memory_resident(program):
    assert int(program("helper_residue").stdout) < 6
