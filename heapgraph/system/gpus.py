"""Asks NVIDIA's driver about the GPUs that this process uses, at the moment of a fork.

It takes two steps. Only the job itself can tell on which GPUs it has a context, so it asks that
just before it forks. The child then runs `nvml_query.py` as a new program, which keeps NVML, its
descriptors and its failures out of the job. The job stands still meanwhile, so that the driver's
figures are of the same moment as the snapshot.
"""

from __future__ import annotations

import marshal
import os
import sys
from os import getpid
from os.path import basename, dirname, isabs, join
from time import monotonic, sleep

from heapgraph._failures import explain
from heapgraph._guard import Hidden
from heapgraph.system import _process
from heapgraph.system.cpython import signal_module
from heapgraph.system.procfs import read_maps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_PAUSE_SECONDS = 0.5  # of the job, for each of the two steps
NVML_SECONDS, POLL_SECONDS = 5.0, 0.002
QUERY = join(dirname(__file__), "nvml_query.py")
REPLIES = 9  # the descriptor to which that writes
INSTALLED_IN = dirname(dirname(dirname(__file__)))
DRIVER_IS_STUCK = "CUDA's driver did not answer"
NVML_IS_STUCK = f"NVML did not answer in {NVML_SECONDS:.0f} s"

_environment: dict[bytes, bytes] = getattr(sys.modules.get("posix"), "environ", {})


class GpuReading(Hidden):
    """What the driver says of each GPU on which a process has a context. Make it in the job."""

    def __init__(self) -> None:
        self.pid, self.failure = getpid(), ""
        self.uuids: dict[int, bytes] = {}  # by CUDA's ordinal, as are the other dicts
        self.pools: dict[int, tuple[int, int]] = {}  # cudaMallocAsync's reserved and used bytes
        self.answers: dict[int, Any] = {}  # see `nvml_query.describe_gpu`
        self.driver_version = ""
        self.delay = 0.0  # in seconds, if NVML answered only after the job had gone on
        if b"/libcuda.so" not in read_maps():
            return
        # Asking for the default pool may create it, so only a job that has chosen it is asked.
        with_pools = any(b"cudaMallocAsync" in value for value in list(_environment.values()))
        try:
            contexts = _process.cuda_contexts(with_pools, MAX_PAUSE_SECONDS)
        except OSError as error:
            is_stuck = isinstance(error, TimeoutError)
            self.failure = DRIVER_IS_STUCK if is_stuck else f"no thread started ({explain(error)})"
            return
        self.uuids = {ordinal: uuid for ordinal, uuid, _, _ in contexts}
        self.pools = {ordinal: (size, used) for ordinal, _, size, used in contexts if size >= 0}

    @property
    def uses_gpu(self) -> bool:
        """Whether the process has a context, or may have one."""
        return bool(self.uuids or self.failure)

    def ask_nvml(self) -> None:
        """Fill in the answers, or the reason why there are none. It is for a forked child."""
        began = monotonic()
        try:
            reply = _run_query([uuid.hex() for uuid in self.uuids.values()])
        except OSError as error:
            reply = NVML_IS_STUCK if isinstance(error, TimeoutError) else explain(error)
        if isinstance(reply, str):
            self.failure = reply
            return
        self.driver_version, answers = reply
        self.answers = dict(zip(self.uuids, answers, strict=True))
        if (seconds := monotonic() - began) > MAX_PAUSE_SECONDS:
            self.delay = seconds


def _query_environment() -> dict[bytes, bytes]:
    """Return the job's environment without what would configure the query's Python."""
    return {
        name: value
        for name, value in _environment.items()
        if name == b"PYTHONHOME" or not name.startswith(b"PYTHON")
    }


def _run_query(uuids: list[str]) -> Any:
    """Run `nvml_query.py`, and return its reply. Raises OSError."""
    if not basename(sys.executable or "").startswith("python"):  # it would be the job once more
        return "the program is not an ordinary Python, which it takes to ask NVML"
    folders = [each for each in sys.path if type(each) is str and isabs(each)]
    folders.sort(key=lambda folder: not folder.endswith("-packages"))
    arguments = [sys.executable, "-S", "-P", QUERY, ",".join(uuids), INSTALLED_IN, *folders]
    reading, writing = os.pipe()
    try:
        output = [(os.POSIX_SPAWN_DUP2, writing, REPLIES)]
        pid = os.posix_spawn(sys.executable, arguments, _query_environment(), file_actions=output)
    finally:
        os.close(writing)
    try:
        reply = _read_to_end(reading, monotonic() + NVML_SECONDS)
    except TimeoutError:
        os.kill(pid, signal_module.SIGKILL)  # and no wait, since the driver may not let it go
        raise
    finally:
        os.close(reading)
    os.waitpid(pid, 0)
    return marshal.loads(reply) if reply else "the program that asks NVML ended without an answer"


def _read_to_end(descriptor: int, deadline: float) -> bytes:
    """Read a pipe until it is closed. Raises TimeoutError at the deadline."""
    os.set_blocking(descriptor, False)
    pieces = []
    while monotonic() < deadline:
        try:
            pieces.append(os.read(descriptor, 2**16))
        except BlockingIOError:
            sleep(POLL_SECONDS)
        else:
            if not pieces[-1]:
                return b"".join(pieces)
    raise TimeoutError
