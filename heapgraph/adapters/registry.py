"""The list of adapters, and the questions that are put to all of them.

Nothing outside this package knows which libraries have one.
"""

from typing import Any

from heapgraph._devices import LIVE_DEVICE_TYPES
from heapgraph._guard import declare_mark, declare_setting
from heapgraph.adapters import out_of_memory
from heapgraph.adapters.arrow import ArrowAdapter
from heapgraph.adapters.cupy import CupyAdapter
from heapgraph.adapters.greenlet import GreenletAdapter
from heapgraph.adapters.jax import JaxAdapter
from heapgraph.adapters.nccl import NcclAdapter
from heapgraph.adapters.tensorflow import TensorFlowAdapter
from heapgraph.adapters.torch.adapter import TorchAdapter
from heapgraph.adapters.uncounted import UncountedAdapter
from heapgraph.capture.protocol import Adapter, ContextFactory, ProcessGroup, Reader
from heapgraph.capture.steps import StepListener, Trace
from heapgraph.graph.arrays import FailedRequest

ADAPTERS: list[Adapter] = []


def register(adapter: Adapter) -> None:
    """Have every entry point cover this adapter's library from now on."""
    ADAPTERS.append(adapter)
    LIVE_DEVICE_TYPES.append(adapter.device_types)
    out_of_memory.TESTS.append(adapter.is_out_of_memory)
    out_of_memory.OBSERVERS.append(adapter.observe_out_of_memory)
    for setting in adapter.settings:
        declare_setting(*setting)
    for name, value in adapter.marks.items():
        declare_mark(name, value)


def readers() -> list[Reader]:
    """Make a new reader for each library that the program has imported."""
    return [reader for adapter in ADAPTERS if (reader := adapter.reader()) is not None]


def failed_request(error: BaseException) -> FailedRequest | None:
    """Describe the allocation that an out-of-memory error is about, if any adapter can."""
    return next(filter(None, (adapter.failed_request(error) for adapter in ADAPTERS)), None)


def tracers(trace: Trace, listener: StepListener) -> list[ContextFactory]:
    """Return, for each imported library that can be traced, a factory of tracing contexts."""
    return [block for adapter in ADAPTERS if (block := adapter.tracer(trace, listener)) is not None]


class _SingleProcessGroup:
    """The group of a process that is not part of a distributed job."""

    rank = 0

    def gather(self, value: object) -> list[Any]:
        return [value]


def process_group(members: object) -> ProcessGroup:
    """Wrap the given group of processes, or the default one for None, or this process alone."""
    for adapter in ADAPTERS:
        if (group := adapter.process_group(members)) is not None:
            return group
    if members is not None:
        raise ValueError("a group was given, but torch.distributed is not initialised")
    return _SingleProcessGroup()


register(TorchAdapter())
register(JaxAdapter())
register(TensorFlowAdapter())
register(CupyAdapter())
register(NcclAdapter())
register(ArrowAdapter())
register(GreenletAdapter())
register(UncountedAdapter())
