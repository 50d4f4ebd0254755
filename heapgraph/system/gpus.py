"""Asks NVIDIA's driver about the GPUs that this process uses, at the moment of a fork.

It takes two steps. Only the job itself can tell on which GPUs it has a context, so it asks that
just before it forks. The child then runs `nvml_query.py` as a new program, which keeps NVML, its
descriptors and its failures out of the job. The job stands still meanwhile, so that the driver's
figures are of the same moment as the snapshot.

If NVML takes longer than the job may stand still, what the job allocates meanwhile counts as the
rest of its process. So does what a thread in C++, such as a backward pass, allocates in the wait.
"""

from __future__ import annotations

import marshal
import sys
from os import getpid
from os.path import basename, dirname, isabs, join
from time import monotonic

from heapgraph._failures import explain
from heapgraph._guard import Hidden
from heapgraph.system import _process
from heapgraph.system.cpython import signal_module
from heapgraph.system.procfs import read_maps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

Contexts = list[tuple[int, bytes, int, int]]  # as `_process.cuda_contexts` lists them

MAX_PAUSE_SECONDS = 0.5  # of the job, for each of the two steps
NVML_SECONDS, EXIT_SECONDS, POLL_SECONDS = 5.0, 2.0, 0.002
BACK_OFF_SECONDS = 300  # for which NVML is not asked once it has hung
QUERY = join(dirname(__file__), "nvml_query.py")
QUERY_ARCHIVE = "nvml_query.zip"  # the name by which an attach's child asks for that
REPLIES = 9  # the descriptor to which that writes
INSTALLED_IN = dirname(dirname(dirname(__file__)))
DRIVER_IS_STUCK = "CUDA's driver did not answer"
NVML_IS_STUCK = f"NVML did not answer in {NVML_SECONDS:.0f} s"

posix: Any = sys.modules.get("posix")  # its calls are as they were, whatever gevent has put in `os`
_environment: dict[bytes, bytes] = getattr(posix, "environ", {})


def has_cuda_driver(pid: int | str = "self") -> bool:
    return b"/libcuda.so" in read_maps(pid)


def ask_for_contexts() -> Contexts:
    """List this process's contexts, without loading the driver. Raises OSError."""
    return _process.cuda_contexts(MAX_PAUSE_SECONDS) if has_cuda_driver() else []


class GpuReading(Hidden):
    """What the driver says of each GPU on which a process has a context. Make it in the job."""

    _silent_until = 0.0

    @classmethod
    def back_off(cls) -> None:
        """Leave NVML unasked for a while, so that not every snapshot waits for one that hangs."""
        cls._silent_until = monotonic() + BACK_OFF_SECONDS

    @classmethod
    def is_backing_off(cls) -> bool:
        return monotonic() < cls._silent_until

    def __init__(self, list_contexts: Callable[[], Contexts] = ask_for_contexts) -> None:
        self.pid, self.failure, self.query = getpid(), "", QUERY
        self.uuids: dict[int, bytes] = {}  # by CUDA's ordinal, as are the other dicts
        self.pools: dict[int, tuple[int, int]] = {}  # cudaMallocAsync's reserved and used bytes
        self.answers: dict[int, Any] = {}  # see `nvml_query.describe_gpu`
        self.driver_version = ""
        self.delay = 0.0  # in seconds, if NVML answered only after the job had gone on
        try:
            contexts = list_contexts()
        except OSError as error:
            is_stuck = isinstance(error, TimeoutError)
            self.failure = DRIVER_IS_STUCK if is_stuck else f"no thread started ({explain(error)})"
            return
        self.uuids = {ordinal: uuid for ordinal, uuid, _, _ in contexts}
        self.pools = {ordinal: (size, used) for ordinal, _, size, used in contexts if size >= 0}
        if self.uuids and self.is_backing_off():
            self.uuids, self.failure = {}, f"{NVML_IS_STUCK} when it was last asked"

    @property
    def uses_gpu(self) -> bool:
        """Whether the process has a context, or may have one."""
        return bool(self.uuids or self.failure)

    def ask_nvml(self, child: _process.ChildProcess) -> None:
        """Fill in the answers or the reason for none, and let the job go on. It is for a child."""
        began, query = monotonic(), _Query()
        try:
            reply = query.reply_about(self.query, [uuid.hex() for uuid in self.uuids.values()])
        except Exception as error:  # it costs only the ledger
            reply = NVML_IS_STUCK if isinstance(error, TimeoutError) else explain(error)
        seconds = monotonic() - began
        child.let_parent_go_on(reply == NVML_IS_STUCK)
        query.end()
        if isinstance(reply, str):
            self.failure = reply
            return
        self.driver_version, answers = reply
        self.answers = dict(zip(self.uuids, answers, strict=True))
        if seconds > MAX_PAUSE_SECONDS:
            self.delay = seconds


def _query_environment() -> dict[bytes, bytes]:
    """Return the job's environment without what would configure the query's Python."""
    return {
        name: value
        for name, value in _environment.items()
        if name == b"PYTHONHOME" or not name.startswith(b"PYTHON")
    }


class _Query(Hidden):
    """A run of `nvml_query.py`, by a forked child."""

    def __init__(self) -> None:
        self._pid = 0

    def reply_about(self, program: str, uuids: list[str]) -> Any:
        """Start the program, and return its reply. Raises TimeoutError."""
        if not basename(sys.executable or "").startswith("python"):  # it would be the job again
            return "the program is not an ordinary Python, which it takes to ask NVML"
        folders = [each for each in sys.path if type(each) is str and isabs(each)]
        folders.sort(key=lambda folder: not folder.endswith("-packages"))
        command = [
            sys.executable,
            "-S",
            "-B",
            "-P",
            program,
            ",".join(uuids),
            INSTALLED_IN,
            *folders,
        ]
        reading, writing = posix.pipe()
        try:
            try:
                output = [(posix.POSIX_SPAWN_DUP2, writing, REPLIES)]
                environment = _query_environment()
                self._pid = posix.posix_spawn(command[0], command, environment, file_actions=output)
            finally:
                posix.close(writing)
            reply = _read_to_end(reading, monotonic() + NVML_SECONDS)
        finally:
            posix.close(reading)
        return marshal.loads(reply) if reply else "the program that asks NVML gave no answer"

    def end(self) -> None:
        """End the program and reap it, unless the driver does not let it go soon."""
        if self._pid:
            posix.kill(self._pid, signal_module.SIGKILL)
            deadline = monotonic() + EXIT_SECONDS
            while not posix.waitpid(self._pid, posix.WNOHANG)[0] and monotonic() < deadline:
                _process.sleep(POLL_SECONDS)


def _read_to_end(descriptor: int, deadline: float) -> bytes:
    """Read a pipe until it is closed. Raises TimeoutError at the deadline."""
    posix.set_blocking(descriptor, False)
    pieces = []
    while monotonic() < deadline:
        try:
            pieces.append(posix.read(descriptor, 2**16))
        except BlockingIOError:
            _process.sleep(POLL_SECONDS)
        else:
            if not pieces[-1]:
                return b"".join(pieces)
    raise TimeoutError
