"""The adapter for torch."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from types import MappingProxyType
from typing import Any

from heapgraph._devices import device_matches
from heapgraph.adapters.torch import garbage_bounds, guarding
from heapgraph.adapters.torch.api import imported_torch
from heapgraph.adapters.torch.failed_request import failed_request
from heapgraph.adapters.torch.group import TorchProcessGroup
from heapgraph.adapters.torch.history import CudaHistory
from heapgraph.adapters.torch.reader import TorchReader
from heapgraph.adapters.torch.recording.allocations import AllocationRecorder
from heapgraph.adapters.torch.recording.tracing import Tracer
from heapgraph.capture.protocol import (
    Adapter,
    ContextFactory,
    ProcessGroup,
    Reader,
    TracingSetting,
    UpperBound,
)
from heapgraph.capture.steps import StepListener, Trace
from heapgraph.graph.arrays import FailedRequest


class TorchAdapter(Adapter):
    module = "torch"
    settings = tuple(TracingSetting(*setting) for setting in guarding.SETTINGS)
    marks = MappingProxyType(guarding.MARKS)

    def __init__(self) -> None:
        self._history = CudaHistory()

    def reader(self) -> Reader | None:
        api = imported_torch()
        return None if api is None else TorchReader(api)

    def device_types(self) -> list[str]:
        """Return the name of torch's custom backend, which the program may have chosen."""
        api = imported_torch()
        custom_backend = api and api.find("_C._get_privateuse1_backend_name")
        return [custom_backend()] if custom_backend else []

    def bound_freed(self, objects: list[Any]) -> dict[int, UpperBound]:
        api = imported_torch()
        return {} if api is None else garbage_bounds.bound_freed(api, objects)

    def keep_history(self, devices: Sequence[str | None]) -> None:
        """Have CUDA's allocator record stacks if any of these devices is CUDA's, or else stop."""
        if any(device is None or device_matches(device, "cuda") for device in devices):
            self._history.start()
        else:
            self._history.stop()

    def record_allocations(self) -> AbstractContextManager[object] | None:
        api = imported_torch()
        return None if api is None else AllocationRecorder(api).block()

    def tracer(self, trace: Trace, listener: StepListener) -> ContextFactory | None:
        api = imported_torch()
        return None if api is None else Tracer(api, trace, listener).block

    def failed_request(self, error: BaseException) -> FailedRequest | None:
        return failed_request(error)

    def process_group(self, members: object) -> ProcessGroup | None:
        dist: Any = sys.modules.get("torch.distributed")
        is_running = dist is not None and dist.is_available() and dist.is_initialized()
        return TorchProcessGroup(dist, members) if is_running else None
