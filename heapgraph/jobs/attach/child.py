"""Takes the snapshot in the target's child, and tells the command how that went.

It does not import numpy, since the job may be standing still until the GPU's driver has answered.

Any snapshots that the process has taken by itself count as memory of its native code.
"""

from __future__ import annotations

import sys
from os import getppid

from heapgraph._failures import explain_with_place, traceback_of
from heapgraph.jobs import loader
from heapgraph.jobs.address_space import NO_ADDRESS_SPACE, reclaim_if_short
from heapgraph.jobs.attach.bootstrap import DONE, FAILED, LIBRARY, REFUSED, TRY_AGAIN, Command
from heapgraph.jobs.memory_budget import MemoryBudget, NotEnoughMemory
from heapgraph.system import _process
from heapgraph.system.fork import Attempt, Failure, Failures, TransientError, gpus_in_use
from heapgraph.system.gpus import QUERY_ARCHIVE, GpuReading
from heapgraph.system.introspect import member
from heapgraph.system.procfs import listed_parent

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WRITER = f"{__package__}.writer"
NUMPY_CORES = ("numpy._core._multiarray_umath", "numpy.core._multiarray_umath")


class Refusal(Exception):
    """The process cannot have a snapshot, for a reason that is no fault of heapgraph's."""


def _begin(command: Command, order: dict[str, Any]) -> Attempt:
    """Ask the GPUs' driver and the kernel about the job, while it is still as at the fork."""
    failures = Failures()
    failures.all = [
        Failure(stage, reason, is_transient=is_transient, traceback=traceback)
        for stage, reason, is_transient, traceback in order["failures"]
    ]
    if order["nvml_has_hung"]:
        GpuReading.back_off()
    if (gpus := gpus_in_use(failures, _process.cuda_contexts_at_fork)) is not None:
        gpus.pid = getppid()
        gpus.query = command.memory_file(command.ask(LIBRARY, QUERY_ARCHIVE.encode()))
    if gpus is None or not gpus.uuids:
        command.request.let_parent_go_on(False)
    attempt = Attempt(command.request, failures, gpus)
    attempt.look_at_parent(listed_parent())
    return attempt


def _check_process() -> None:
    if (is_enabled := member("sys", "is_remote_debug_enabled")) and not is_enabled():
        raise Refusal("it must be started with remote debugging enabled")
    if not _process.region()[0]:  # without which our objects would pass for the job's
        raise Refusal(NO_ADDRESS_SPACE)
    if not loader.can_load():
        raise TransientError("it was importing numpy")
    MemoryBudget().check_before_fork()


def _import_writer(command: Command) -> Any:
    """Import what captures, with the job's numpy if it has one: only that can read its arrays."""
    has_numpy = member("numpy", "ndarray") and any(name in sys.modules for name in NUMPY_CORES)
    brought = ["zstandard"] if has_numpy else ["zstandard", "numpy"]
    command.packages += brought
    with loader.imports_for_attach(command, brought):
        __import__(WRITER)
    _process.close_region()
    return sys.modules[WRITER]


def serve(command: Command, order: dict[str, Any]) -> None:
    """Capture the job, and send the command its file or the reason for none."""
    try:
        attempt = _begin(command, order)
        _check_process()
        attempt.has_reclaimed = reclaim_if_short()
        rank = _import_writer(command).write(command, attempt, order)
    except (Refusal, NotEnoughMemory) as error:
        command.tell(REFUSED, str(error))
    except TransientError as error:
        command.tell(TRY_AGAIN, str(error))
    except Exception as error:
        reason = f"the forked child failed ({explain_with_place(error)})"
        command.tell(FAILED, reason, traceback_of(error))
    else:
        command.tell(DONE, str(rank))
