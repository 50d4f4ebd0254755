"""Waits for the program to import torch and to initialise CUDA, and does neither itself."""

from __future__ import annotations

import sys

from heapgraph._failures import explain_with_place, is_debugging
from heapgraph._guard import guarded
from heapgraph.system._process import HeldSignals, intercept
from heapgraph.system.cpython import imp_module
from heapgraph.system.introspect import member

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class _TorchImportHook:
    """Calls back when torch's extension module has been loaded, which is early in its import."""

    def __init__(self) -> None:
        self._waiting: list[Callable[[], None]] | None = None

    def call_once_loaded(self, function: Callable[[], None]) -> None:
        if "torch" in sys.modules:
            function()
        elif self._waiting is None:
            self._waiting = [function]
            intercept(imp_module.exec_dynamic, None, self._after_loading)
        else:
            self._waiting.append(function)

    def _after_loading(self, result: object, _: object) -> object:
        """Run the waiting functions if torch's extension module has now been loaded."""
        while self._waiting and "torch._C" in sys.modules:
            self._waiting.pop(0)()
        return result


_TORCH_IMPORT = _TorchImportHook()


class CudaStart:
    """Calls back once, when CUDA is initialised, or at once if it is.

    Once torch's import has begun, it follows that from `sys.meta_path`, where it finds nothing. It
    must not be made inside the collector: queueing takes a lock of torch's that the thread may hold
    already.
    """

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback: Callable[[], None] | None = callback
        self._awaits_import = True
        self.find_spec()
        if self._awaits_import:
            _TORCH_IMPORT.call_once_loaded(self._follow_import)

    def _follow_import(self) -> None:
        """Join `sys.meta_path`, so that `find_spec` is called at each later import."""
        if self._awaits_import:
            sys.meta_path.insert(0, self)

    @guarded
    def find_spec(self, *_: object, **__: object) -> None:
        """Queue the callback for CUDA's start once `torch.cuda` is imported. Finds no module."""
        # `cuda` becomes an attribute when it is fully imported, and torch imports more after it.
        if self._awaits_import and member("torch", "cuda") is not None:
            self._awaits_import = False
            is_initialized = member("torch.cuda", "is_initialized")
            if is_initialized is not None and is_initialized():
                self._run_callback()
            elif queue := member("torch.cuda", "_lazy_call"):
                queue(guarded(self._run_callback))

    def _run_callback(self) -> None:
        """Run the callback with signals held. Log its failure, which would stop CUDA's start."""
        with HeldSignals():
            try:
                if self._callback is not None:
                    self._callback()
            except Exception as error:
                if is_debugging():
                    raise
                logger = sys.modules["logging"].getLogger("heapgraph")  # torch has imported that
                why = explain_with_place(error)
                logger.warning("heapgraph: could not prepare CUDA's allocator: %s", why)

    def cancel(self) -> None:
        self._callback, self._awaits_import = None, False
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
