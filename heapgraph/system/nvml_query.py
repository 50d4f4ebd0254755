"""A program that asks NVML about some GPUs: `nvml_query.py UUID,... FOLDER...`.

It looks for NVIDIA's binding in the folders, and writes its reply with `marshal`. That is the
driver's version and a list of `describe_gpu`'s answers, or else a string with the reason for none.
"""

from __future__ import annotations

import marshal
import os
import signal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_SECONDS = 10  # of its life, in case the process that waits for it is killed
REPLIES = 9  # a descriptor; not stdout, to which a library that the job preloads may print
KINDS_OF_PROCESS = ("Graphics", "Compute", "MPSCompute")


def _handle(nvml: Any, uuid: str) -> object:
    """Find a GPU or a MIG instance by its UUID, since NVML numbers them otherwise than CUDA."""
    dashed = "-".join([uuid[:8], uuid[8:12], uuid[12:16], uuid[16:20], uuid[20:]])
    try:
        return nvml.nvmlDeviceGetHandleByUUID(f"GPU-{dashed}")
    except (nvml.NVMLError_NotFound, nvml.NVMLError_InvalidArgument):
        return nvml.nvmlDeviceGetHandleByUUID(f"MIG-{dashed}")


def _name(nvml: Any, pid: int) -> str:
    """Return the name of a process's program; nothing if it is in another namespace, or gone."""
    try:
        return str(os.path.basename(nvml.nvmlSystemGetProcessName(pid)))
    except (nvml.NVMLError, UnicodeError):
        return ""


def _processes(nvml: Any, handle: object) -> list[tuple[int, str, int | None]] | str:
    """List the pid, name and bytes of each process on a GPU, or else give NVML's error."""
    sizes, errors = dict[int, int | None](), []
    for kind in KINDS_OF_PROCESS:
        try:
            found = getattr(nvml, f"nvmlDeviceGet{kind}RunningProcesses")(handle)
        except nvml.NVMLError as error:
            errors.append(str(error))
        else:
            sizes |= {each.pid: each.usedGpuMemory for each in found}
    if errors and not sizes:
        return errors[0]
    return [(pid, _name(nvml, pid), nbytes) for pid, nbytes in sizes.items()]


def describe_gpu(nvml: Any, uuid: str) -> tuple[int, int, int, object] | str:
    """Return a GPU's total, used and free bytes and its `_processes`, or else NVML's error."""
    try:
        handle = _handle(nvml, uuid)
        memory = nvml.nvmlDeviceGetMemoryInfo(handle, nvml.nvmlMemory_v2)
    except nvml.NVMLError as error:
        return f"NVML said: {error}"
    return memory.total, memory.used, memory.free, _processes(nvml, handle)


def _reply(uuids: list[str]) -> Any:
    try:
        import pynvml
    except ImportError:
        return "nvidia-ml-py is not installed"
    try:
        pynvml.nvmlInit()
        return pynvml.nvmlSystemGetDriverVersion(), [describe_gpu(pynvml, each) for each in uuids]
    except pynvml.NVMLError as error:
        return f"NVML said: {error}"


def main() -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.alarm(MAX_SECONDS)
    sys.path += sys.argv[2:]
    try:
        reply = _reply(sys.argv[1].split(","))
    except Exception as error:
        reply = f"asking NVML failed ({type(error).__name__}: {error})"
    with open(REPLIES, "wb") as stream:
        marshal.dump(reply, stream)
    os._exit(0)  # the kernel lets go of the driver more quickly than NVML would


if __name__ == "__main__":
    main()
