"""torch's private calls, each looked up by name so that a release without one costs only a note.

Methods are taken from the C base classes, where no subclass can override them.
"""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

from heapgraph.system._process import map_at_once

FULL_SUPPORT = (2, 10)


class Unavailable(RuntimeError):
    """This release of torch lacks a call."""


class Api:
    """The calls of one imported torch. `missing` lists those that were wanted and are not there."""

    def __init__(self, torch: ModuleType) -> None:
        self.torch: Any = torch
        self.version = str.__str__(torch.__version__)
        self.release = tuple(map(int, re.findall(r"\d+", self.version)[:2]))
        self.is_supported = self.release >= FULL_SUPPORT
        self.missing: set[str] = set()

        self.tensor_base = self.find("_C.TensorBase")
        self.storage_base = self.find("_C.StorageBase")
        self.function_base = self.find("_C._FunctionBase")
        self.accumulate_grad = self.find("_C._functions.AccumulateGrad")
        self.saved_tensor = self.find("_C._autograd.SavedTensor")

        self.identity = self.call("_C.TensorBase._cdata")
        self.dtype = self.call("_C.TensorBase.dtype")
        self.shape = self.call("_C.TensorBase.shape")
        self.device = self.call("_C.TensorBase.device")
        self.layout = self.call("_C.TensorBase.layout")
        self.base = self.call("_C.TensorBase._base")
        self.grad = self.call("_C.TensorBase.grad")
        self.grad_fn = self.call("_C.TensorBase.grad_fn")
        self.is_leaf = self.call("_C.TensorBase.is_leaf")
        self.requires_grad = self.call("_C.TensorBase.requires_grad")
        self.retains_grad = self.call("_C.TensorBase.retains_grad")
        self.hooks = self.call("_C.TensorBase._backward_hooks")
        self.accumulation_hooks = self.call("_C.TensorBase._post_accumulate_grad_hooks")
        self.use_count = self.call("_C.TensorBase._use_count")
        self.storage = self.call("_C.TensorBase.untyped_storage")
        self.has_storage = self.call("_C._has_storage")
        self.storage_identity_of = self.call("_C._storage_address")
        self.data_address = self.call("_C._data_address")
        self.dispatch_keys = self.call("_C._dispatch_keys")
        self.unwrapped = self.call("_C._functorch.get_unwrapped")

        self.storage_identity = self.call("_C.StorageBase._cdata")
        self.storage_device = self.call("_C.StorageBase.device")
        self.storage_nbytes = self.call("_C.StorageBase.nbytes")
        self.storage_pointer = self.call("_C.StorageBase.data_ptr")
        self.storage_resizable = self.call("_C.StorageBase.resizable")
        self.storage_use_count = self.call("_C._storage_Use_Count")
        self.weak_ref = self.call("_C.StorageBase._weak_ref")

    def find(self, path: str) -> Any:
        """Return the object at a dotted path under torch, or None. It wakes no lazy import."""
        found: Any = self.torch
        for name in path.split("."):
            found = vars(found).get(name)
            if found is None:
                return None
        return found

    def call(self, path: str) -> Callable[..., Any]:
        """Look up a function or getter under torch. A missing one raises Unavailable if called."""
        found = self.find(path)
        if found is not None:
            function: Callable[..., Any] = found if callable(found) else found.__get__
            return function
        missing = self.missing

        def unavailable(*_: object) -> None:
            missing.add(path)
            raise Unavailable(path)

        return unavailable

    def operator(self, namespace: str, name: str) -> Callable[..., Any]:
        """Return an operator's C entry point. `torch.ops` would run Python code, and cache it."""
        function: Callable[..., Any] = self.call("_C._jit_get_operation")(f"{namespace}::{name}")[0]
        return function

    def reclaim_wrappers(self, tensors: list[Any]) -> None:
        """Tell torch of new references to tensors' Python objects, which C++ may own."""
        # From 2.10 on it owns none.
        hand_back = None if self.is_supported else self.find("_C.TensorBase._fix_weakref")
        if hand_back is not None:
            map_at_once(hand_back, tensors)

    def is_autocasting(self) -> bool:
        """Return whether this thread's autocast cache is in use."""
        tests = map(self.find, ("_C._is_any_autocast_enabled", "_C.is_autocast_cache_enabled"))
        return all(test is not None and test() for test in tests)

    @contextmanager
    def without_overrides(self) -> Iterator[None]:
        """Turn off subclasses' and modes' hooks, and graph recording, in this thread."""
        with ExitStack() as stack:
            stack.enter_context(self.call("_C.DisableTorchFunction")())
            stack.enter_context(self.call("_C._DisableTorchDispatch")())
            stack.enter_context(self.call("_C._DisableFuncTorch")())
            set_grad = self.call("_C._set_grad_enabled")
            stack.callback(set_grad, self.call("is_grad_enabled")())
            set_grad(False)
            yield


def imported_torch() -> Api | None:
    """Return torch's API if the process has imported enough to make a tensor, else None."""
    torch = sys.modules.get("torch")
    if type(torch) is not ModuleType or not {"_C", "Tensor", "__version__"} <= vars(torch).keys():
        return None
    return Api(torch)
