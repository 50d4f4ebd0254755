"""`run --above`, SIGTERM, MemoryError, and the room that a snapshot needs."""

import signal
import sys
import time
from argparse import ArgumentTypeError
from functools import partial

import pytest
from job_support import command, reasons, saved, started, top_holder, write

import heapgraph
from heapgraph.cli import values
from heapgraph.jobs import recorder
from heapgraph.jobs.memory_budget import MemoryBudget
from heapgraph.jobs.recorder import SnapshotRequest
from heapgraph.system.cgroups import capacity, limited_groups, room_left
from heapgraph.system.procfs import read_sizes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
MIB = 2**20
LAYOUTS = {
    "version 1": (
        "4:memory:/job\n0::/\n",
        "memory/job",
        "limit_in_bytes",
        "usage_in_bytes",
        "total_",
    ),
    "version 2": ("0::/pod/job\n", "pod", "max", "current", ""),
}


def lay_out(root, version, limit, used, cached=0):
    """Copies of the kernel's files, for a machine of 8 GiB. Sizes are in MiB."""
    membership, group, limit_name, used_name, prefix = LAYOUTS[version]
    files = {
        "proc/self/cgroup": membership,
        "proc/meminfo": f"MemTotal: {8 * MIB} kB\nMemAvailable: {6 * MIB} kB\n",
        f"sys/fs/cgroup/{group}/memory.{limit_name}": f"{limit * MIB}\n" if limit else "max\n",
        f"sys/fs/cgroup/{group}/memory.{used_name}": f"{used * MIB}\n",
        f"sys/fs/cgroup/{group}/memory.stat": f"shmem 9999\n{prefix}inactive_file {cached * MIB}\n",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return str(root)


@pytest.mark.parametrize("version", LAYOUTS)
@pytest.mark.parametrize(("limit", "whole", "left"), [(1000, 1000, 400), (0, 8192, 6144)])
def test_limits_and_percentages(tmp_path, monkeypatch, version, limit, whole, left):
    root = lay_out(tmp_path, version, limit, used=900, cached=300)
    assert room_left(limited_groups(root), root) == left * MIB
    monkeypatch.setattr(values, "capacity", partial(capacity, root))
    assert (values.threshold("12.5%"), values.threshold("1.5g")) == (whole * MIB // 8, 1536 * MIB)


@pytest.mark.parametrize("text", ["0%", "101%", "80", "much", "-1g"])
def test_a_threshold_that_makes_no_sense_is_refused(text):
    with pytest.raises(ArgumentTypeError, match=text):
        values.threshold(text)


@pytest.mark.parametrize("version", LAYOUTS)
def test_a_snapshot_that_would_not_fit_is_skipped(tmp_path, monkeypatch, caplog, version):
    monkeypatch.setattr(
        recorder, "MemoryBudget", partial(MemoryBudget, lay_out(tmp_path, version, 1000, 960))
    )
    saver = recorder.SnapshotSaver(tmp_path / "out")
    saver.save_in_background(SnapshotRequest("above"))
    assert not saver.save(SnapshotRequest("exit"))
    assert caplog.text.count("skipped a snapshot: it needs about") == 2
    assert "40.0 MiB is left" in caplog.text and not list(tmp_path.glob("out/*"))


def test_a_snapshot_is_given_up_when_the_room_goes(tmp_path, monkeypatch, caplog):
    class Shrinking(MemoryBudget):
        def check_before_fork(self):
            super().check_before_fork()
            lay_out(tmp_path, "version 2", 4000, 3990)

    root = lay_out(tmp_path, "version 2", 4000, 0)
    monkeypatch.setattr(recorder, "MemoryBudget", partial(Shrinking, root))
    assert not recorder.SnapshotSaver(tmp_path / "out").save(SnapshotRequest("exit"))
    assert "given up with 10.0 MiB left" in caplog.text and not list(tmp_path.glob("out/*"))


def test_a_limit_on_a_cgroup_that_cannot_be_seen_counts(tmp_path):
    root = lay_out(tmp_path, "version 1", 2**43, used=900)
    with (tmp_path / "sys/fs/cgroup/memory/job/memory.stat").open("a") as statistics:
        statistics.write(f"hierarchical_memory_limit {1000 * MIB}\n")
    assert (capacity(root), room_left(limited_groups(root), root)) == (1000 * MIB, 100 * MIB)


def job(directory, source, *options):
    write(directory / "job.py", source)
    return started("-m", "heapgraph", "run", *options, "job.py", cwd=directory)


def test_a_job_that_is_killed_at_a_size_leaves_a_file_that_names_its_holder(tmp_path):
    source = """
        import numpy as np, time
        def main():
            results = []
            print("ready")
            while True:
                results.append(np.ones(2**20, np.uint8)), time.sleep(0.01)
        main()
    """
    with job(tmp_path, source, "--above", "200MiB") as process:
        assert "heapgraph: saved" in process.stdout.readline()
        assert read_sizes(process.pid)["VmRSS"] > 200 * MIB
    assert set(reasons(tmp_path)) == {"above"}
    assert top_holder(saved(tmp_path)[0]).startswith("results[*] in main")


def test_each_further_tenth_gets_one_file(tmp_path):
    source = """
        import glob, time
        from heapgraph.system.procfs import resident_total
        kept = []
        for mebibytes, files in ((290, 0), (305, 1), (320, 1), (335, 2), (400, 3)):
            # Filled without letting go of the GIL, so that no check sees half of a rise.
            kept.append(b"1" * (mebibytes * 2**20 - resident_total()))
            time.sleep(0.2)
            while len(glob.glob("*/*.heapgraph")) < files: time.sleep(0.01)
    """
    write(tmp_path / "job.py", source)
    command(tmp_path, "run", "--above", "300MiB", "job.py")
    assert reasons(tmp_path) == ["above"] * 3 + ["exit"]


TERMINATED = """
    import asyncio, ctypes, numpy as np, os, signal, sys, time
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    def main():
        kept = np.ones(2**22)
        {}
        print("ready")
        {}
        print("went on")
    main()
"""
HANDLER = "assert not signal.signal(15, lambda *_: sys.exit(print('mine') or 3))"
LOOP = "loop = asyncio.new_event_loop(); loop.add_signal_handler(15, loop.stop)"


@pytest.mark.parametrize(
    ("setup", "waiting", "status", "output", "expected"),
    [
        ("", "time.sleep(100)", -15, "", ["sigterm"]),
        (
            "",
            "list(map(ctypes.CDLL(None).pthread_mutex_lock, [bytes(64)] * 2))",
            -15,
            "",
            ["sigterm"],
        ),
        ("", "sum(range(10**15))", -15, "", []),
        (HANDLER, "time.sleep(100)", 3, "mine", ["sigterm", "exit"]),
        (f"{HANDLER}; signal.signal(15, signal.SIG_DFL)", "time.sleep(100)", -15, "", ["sigterm"]),
        ("signal.signal(15, signal.SIG_IGN)", "time.sleep(0.5)", 0, "went on", ["exit"]),
        (LOOP, "loop.run_forever(); loop.close()", 0, "went on", ["sigterm", "exit"]),
    ],
    ids=["default", "stuck", "stuck with the GIL", "handler", "restored", "ignored", "asyncio"],
)
def test_sigterm_saves_and_has_its_usual_effect(tmp_path, setup, waiting, status, output, expected):
    with job(tmp_path, TERMINATED.format(setup, waiting)) as process:
        time.sleep(0.1)
        process.terminate()
        assert process.wait(60) == status
        lines = process.stdout.read().splitlines()
    assert "".join(line for line in lines if not line.startswith("heapgraph: saved")) == output
    assert reasons(tmp_path) == expected
    assert "sigterm" not in expected or top_holder(saved(tmp_path)[0]).startswith("kept in main")


def test_nothing_runs_after_a_sigterm_to_itself_and_a_forked_child_just_ends(tmp_path):
    source = """
        import os, signal, time, warnings
        warnings.simplefilter("ignore")
        if not (child := os.fork()): time.sleep(100)
        time.sleep(0.1), os.kill(child, signal.SIGTERM)
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
        signal.raise_signal(signal.SIGTERM)
        print("went on")
    """
    write(tmp_path / "job.py", source)
    result = command(tmp_path, "run", "job.py")
    assert (result.returncode, result.stdout) == (-signal.SIGTERM, "-15\n")
    assert reasons(tmp_path) == ["sigterm"]


FILLING = """
    import os, resource, sys
    {setup}
    size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    limit = size + 400 * 2**20
    if sys.argv[1] == "own":
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    else:  # as `ulimit -v` does
        resource.prlimit(0, resource.RLIMIT_AS, (limit, limit if sys.argv[1] == "hard" else -1))
    results = []
    while True: results.append({item})
"""


@pytest.mark.parametrize(
    ("limit", "item"),
    [
        ("own", "np.ones(2**20, np.uint8)"),
        ("own", "bytes(3000)"),
        ("own", "[len(results)] * 20"),
        ("soft", "bytes(3000)"),
        ("hard", "np.ones(2**20, np.uint8)"),
        ("hard", "bytes(30000)"),
    ],
)
def test_a_memory_error_under_a_limit_gets_its_file(tmp_path, limit, item):
    setup = "import numpy as np" if item.startswith("np") else ""
    write(tmp_path / "job.py", FILLING.format(setup=setup, item=item))
    result = command(tmp_path, "run", "job.py", limit)
    assert (result.returncode, reasons(tmp_path)) == (1, ["oom"]), result.stderr
    summary = command(tmp_path, "summary", saved(tmp_path)[0]).stdout
    assert "MemoryError" in result.stderr and "__main__.results[*]" in summary
    assert 350 * MIB < heapgraph.load(saved(tmp_path)[0]).host.resident < 500 * MIB


def test_a_hard_limit_that_leaves_no_room_is_named(tmp_path):
    write(tmp_path / "job.py", FILLING.format(setup="", item="bytes(3000)"))
    result = command(tmp_path, "run", "job.py", "hard")
    # With the capability to raise it, the limit does not bind the child.
    assert reasons(tmp_path) == ["oom"] or "ulimit -S -v" in result.stderr.splitlines()[-1]
    assert result.returncode == 1 and result.stderr.count("Traceback") == 1


def test_a_program_that_blocks_sigterm_or_closes_its_descriptors_is_unharmed(tmp_path):
    source = """
        import os, signal, time
        time.sleep(0.1)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        os.kill(os.getpid(), signal.SIGTERM), time.sleep(0.1)
        print(signal.sigwait({signal.SIGTERM}))
        os.closerange(3, 256)
        files = [open(f"{n}.txt", "w") for n in range(8)]
        signal.signal(signal.SIGUSR2, lambda *_: None), signal.raise_signal(signal.SIGUSR2)
    """
    write(tmp_path / "job.py", source)
    result = command(
        tmp_path, "run", "--interval", "1h", "job.py", env={"OPENBLAS_NUM_THREADS": "1"}
    )
    assert (result.returncode, result.stdout) == (0, "15\n")
    assert {path.read_text() for path in tmp_path.glob("*.txt")} == {""}
