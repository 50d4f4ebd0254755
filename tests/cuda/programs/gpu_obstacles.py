"""Whatever the driver withholds is said, and is never taken for nothing. It needs no torch."""

import os
import signal
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import driver
from driver import MERGED, MIB, OTHERS, REST

import heapgraph

CONTEXT = 24 * MIB


def under(mode):
    os.environ["STANDIN_NVML"] = mode
    return heapgraph.snapshot()


def notes(snapshot):
    return " ".join(snapshot.to_dict()["notes"])


def state():
    maps = Path("/proc/self/maps").read_text()
    return os.listdir("/proc/self/fd"), os.listdir("/proc/self/task"), "libnvidia-ml" in maps


assert under("").gpus == [] and not notes(under(""))
assert driver.cuda.cuDeviceGetCount(None) == 3  # it is still not initialised
driver.cuda.cuInit(0)
assert under("").gpus == []

endings = []
signal.signal(signal.SIGCHLD, lambda *_: endings.append(1))
driver.open_context(1)
driver.allocate(10)
before = state()
(gpu,) = under("").gpus
assert state() == before and not before[-1] and not endings
assert (gpu.device, gpu.parts) == ("cuda:1", {REST: CONTEXT + 10 * MIB})
assert "has a context there, but no tensor" in str(gpu) and "set_device" not in str(gpu)
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
assert under("").gpus[0].parts == gpu.parts
signal.signal(signal.SIGCHLD, signal.SIG_DFL)

os.environ["STANDIN_CONTAINED_PID"] = str(os.getpid())
with driver.neighbour(100, 1) as other, driver.neighbour(6, 0):
    known = {OTHERS: CONTEXT + 100 * MIB, REST: CONTEXT + 10 * MIB}
    for mode in ("", "mig", "mps", "container"):
        (gpu,) = under(mode).gpus
        assert gpu.parts == known and gpu.process == known[REST], (mode, gpu)
        assert (f"(pid {other.pid}) with 124.0 MiB" in str(gpu)) == (mode != "container"), gpu
    assert "other processes: none that the driver lists here" in str(gpu)
    whole = under("")
    for mode in ("host-pids", "no-bytes", "wddm", "no-access"):
        (gpu,) = (snapshot := under(mode)).gpus
        assert gpu.parts == {MERGED: sum(known.values())} and gpu.process is None, (mode, gpu)
        assert "share of cuda:1 is not known, because the driver" in str(gpu), gpu
        assert (f"pid {other.pid}" in str(gpu)) == (mode == "wddm") and " 0 B" not in str(gpu), gpu
        assert snapshot.diff(whole).gpu_bytes_by_part == {}
for mode, why in [
    ("integrated", "Not Supported"),
    ("lost", "GPU is lost"),
    ("no-driver", "Not Loaded"),
]:
    snapshot = under(mode)
    assert snapshot.gpus == [] and why in notes(snapshot), notes(snapshot)
    assert not any(snapshot.diff(whole).gpu_bytes_by_part.values())
    assert not any(whole.diff(snapshot).gpu_bytes_by_part.values())

# What gevent would replace is not called, and an error in asking costs only the ledger.
with mock.patch.multiple(os, pipe=None, posix_spawn=None, read=None, waitpid=None):
    assert under("").gpus
with mock.patch.dict(sys.modules["posix"].environ, {b"": b"nameless"}):
    lost = heapgraph.load(heapgraph.snapshot_in_background("lost").result())
assert not lost.gpus and "illegal environment variable name" in notes(lost), notes(lost)

executable, sys.executable = sys.executable, "/bin/false"
assert "not an ordinary Python" in notes(under(""))
sys.executable = executable

# A forked worker has the library, but cannot use it.
if not (pid := os.fork()):
    os._exit(len(under("").gpus) + len(notes(under(""))))
assert os.waitpid(pid, 0)[1] == 0

stuck = Path(os.environ["STANDIN_STUCK_DRIVER"])
stuck.touch()
threads = len(state()[1])
for _ in range(2):
    assert "CUDA's driver did not answer" in notes(snapshot := under("")) and not snapshot.gpus
assert len(state()[1]) == threads + 1
stuck.unlink()
while len(state()[1]) > threads:
    time.sleep(0.01)
assert under("").gpus

# The job goes on while NVML hangs, and the file says what became of the ledger.
stuck = Path(os.environ["STANDIN_STUCK_NVML"])
stuck.touch()
future = heapgraph.snapshot_in_background("late")
assert not future.done()
threading.Timer(0.2, stuck.unlink).start()
assert "driver answered" in notes(late := heapgraph.load(future.result())) and late.gpus
stuck.touch()
assert "NVML did not answer" in notes(snapshot := under("")) and not snapshot.gpus
assert "when it was last asked" in notes(under(""))
