"""How torch says that it is out of memory."""

import sys
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType

from heapgraph.capture.pytorch.adapter import imported_torch
from heapgraph.capture.pytorch.api import Api

# These allocators raise a plain RuntimeError.
MESSAGES = ("DefaultCPUAllocator: ", "MPS backend out of memory", "CUDA error: out of memory")


def is_device_error(error: BaseException) -> bool:
    """Whether it is torch.OutOfMemoryError, which is what follows a call of CUDA's observer."""
    api = imported_torch()
    kind = api and (api.find("OutOfMemoryError") or api.find("cuda.OutOfMemoryError"))
    return isinstance(kind, type) and issubclass(type(error), kind)


def is_out_of_memory(error: BaseException) -> bool:
    if is_device_error(error):
        return True
    text = error.args[0] if issubclass(type(error), RuntimeError) and error.args else None
    return type(text) is str and any(message in text for message in MESSAGES)


class CudaObserver:
    """Calls back on the allocating thread, before CUDA's allocator raises.

    It neither imports torch nor initialises CUDA, but waits for the program to do each. To learn
    of the import it sits on `sys.meta_path`, where it finds nothing.
    """

    def __init__(self, callback: Callable[[], object]) -> None:
        self._callback: Callable[[], object] | None = callback
        self._is_waiting = True
        self.find_spec()
        if self._is_waiting:
            sys.meta_path.insert(0, self)

    def find_spec(self, *_: object, **__: object) -> None:
        torch = sys.modules.get("torch") if self._is_waiting else None
        # `cuda` becomes an attribute when it is fully imported, and torch imports more after it.
        if type(torch) is ModuleType and "cuda" in vars(torch) and (api := imported_torch()):
            self._is_waiting = False
            with suppress(Exception):
                self._attach_when_initialized(api)

    def _attach_when_initialized(self, api: Api) -> None:
        attach = api.find("_C._cuda_attach_out_of_memory_observer")

        def attach_now() -> None:
            with suppress(Exception):  # an error here would fail CUDA's initialisation
                attach(self._observe)

        if attach is not None:
            api.call("cuda._lazy_call")(attach_now)

    def _observe(self, *_: object) -> None:
        with suppress(Exception):  # it would replace the user's exception
            if self._callback is not None:
                self._callback()

    def remove(self) -> None:
        """torch cannot detach an observer, so this one stays and does nothing."""
        self._callback, self._is_waiting = None, False
        with suppress(ValueError):
            sys.meta_path.remove(self)
