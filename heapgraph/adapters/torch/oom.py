"""Recognises torch's out-of-memory errors, and observes CUDA's as they happen."""

from __future__ import annotations

from heapgraph._guard import guarded
from heapgraph.adapters.torch.cuda_start import CudaStart
from heapgraph.adapters.torch.variables import allocator_settings
from heapgraph.system.introspect import member, member_type

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from heapgraph.capture.protocol import OutOfMemoryListener

# Allocators, drivers and libraries that raise a plain RuntimeError.
MESSAGES = (
    "DefaultCPUAllocator: ",
    "MPS backend out of memory",
    "CUDA error: out of memory",
    "CUDA driver error: out of memory",
    "HIP error: out of memory",
    "Triton Error [CUDA]: out of memory",
    "Triton Error [HIP]: out of memory",
    "BLAS_STATUS_ALLOC_FAILED",
    "CUDNN_STATUS_ALLOC_FAILED",
    "CUSOLVER_STATUS_ALLOC_FAILED",
    "CUSPARSE_STATUS_ALLOC_FAILED",
    "CUFFT_ALLOC_FAILED",
    "UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY",
)


def _oom_error_class() -> Any:
    return member_type("torch", "OutOfMemoryError") or member_type("torch.cuda", "OutOfMemoryError")


def is_out_of_memory(error: BaseException) -> bool:
    if (kind := _oom_error_class()) is not None and issubclass(type(error), kind):
        return True
    text = error.args[0] if issubclass(type(error), RuntimeError) and error.args else None
    return type(text) is str and any(message in text for message in MESSAGES)


class _ErrorHook:
    """Tells listeners of each new torch.OutOfMemoryError, by being its `__init__`.

    This is the only sign of a failure under cudaMallocAsync, which takes no observer. It also tells
    a failure that reached the program from one that cuDNN caught in its search for a workspace.
    """

    def __init__(self) -> None:
        self._listeners: list[Callable[[BaseException], None]] = []
        self._kind: Any = None

    def add(self, listener: Callable[[BaseException], None]) -> None:
        """Add a listener, and hook the construction of torch.OutOfMemoryError if need be."""
        kind = _oom_error_class()
        if self._kind is None and kind is not None and "__init__" not in vars(kind):
            self._kind, kind.__init__ = kind, guarded(self._init_error_and_notify)
        self._listeners.append(listener)

    def remove(self, listener: Callable[[BaseException], None]) -> None:
        """Remove a listener, and with the last one the hook."""
        self._listeners = [each for each in self._listeners if each != listener]
        if self._kind is not None and not self._listeners:
            del self._kind.__init__
            self._kind = None

    def _init_error_and_notify(self, error: BaseException, *arguments: object) -> None:
        RuntimeError.__init__(error, *arguments)
        for listener in self._listeners:
            listener(error)


_ERROR_HOOK = _ErrorHook()


class CudaObserver:
    """Tells a listener of the failures of CUDA's allocator, once the program has started CUDA."""

    def __init__(self, listener: OutOfMemoryListener) -> None:
        self._listener: OutOfMemoryListener | None = listener
        self._is_observed = self._has_failed = False
        self._start = CudaStart(self._attach)

    def _attach(self) -> None:
        """Start to observe CUDA's allocator and torch's errors, now that CUDA is initialised."""
        _ERROR_HOOK.add(self._on_error)
        if member("torch.cuda", "get_allocator_backend")() == "native":
            member("torch._C", "_cuda_attach_out_of_memory_observer")(self._on_allocation_failure)
            self._is_observed = True

    @guarded
    def _on_allocation_failure(self, index: int, nbytes: int, capacity: int, free: int) -> None:
        self._has_failed = True
        if self._listener is not None:
            request = f"cuda:{index}", nbytes, capacity, free, *allocator_settings()
            self._listener.allocation_failed(request)

    def _on_error(self, error: BaseException) -> None:
        """Tell the listener of a new OutOfMemoryError, if the allocator has just failed."""
        # Any other is a copy, such as from a worker, or the program's own.
        is_real, self._has_failed = self._has_failed or not self._is_observed, False
        if is_real and self._listener is not None:
            self._listener.error_raised(error)

    def remove(self) -> None:
        """Stop telling the listener. torch cannot detach an observer, so this one stays, idle."""
        self._listener = None
        self._start.cancel()
        _ERROR_HOOK.remove(self._on_error)


def observe(listener: OutOfMemoryListener) -> Callable[[], None]:
    """Tell a listener of CUDA's failures. Returns a function that ends that."""
    return CudaObserver(listener).remove
