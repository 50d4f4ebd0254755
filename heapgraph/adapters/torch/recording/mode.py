"""The dispatch mode through which a handler runs each of a thread's operators."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from heapgraph._guard import guarded

Handler = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]  # an operator and its arguments


@functools.cache
def _mode_class() -> Any:
    """Define the dispatch mode's class, on first use, when the program has imported torch."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    base: Any = TorchDispatchMode
    other_modes = torch._C._len_torch_dispatch_stack  # noqa: SLF001

    class RecordAllocations(base):  # type: ignore[misc]
        supports_higher_order_operators = True

        def __init__(self, handler: Handler) -> None:
            super().__init__()
            self.handler = handler

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True  # otherwise any mode silently turns torch.compile off

        @classmethod
        def is_infra_mode(cls) -> bool:
            return not hasattr(base, "ignore_compile_internals")  # torch 2.8's way to say the same

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # the guard does that; torch's way imports dynamo at the first operator

        @guarded
        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            """Pass an operator to the handler, unless a wrapper subclass should see it first."""
            # A wrapper such as DTensor goes first, so that the operators on its parts come here.
            if types and any(hasattr(t, "__tensor_flatten__") for t in types) and not other_modes():
                return NotImplemented
            return self.handler(func, args, kwargs or {})

    return RecordAllocations


def dispatch_mode(handler: Handler) -> AbstractContextManager[object]:
    """Return a context in which the handler runs each operator, also those of backward passes."""
    mode: AbstractContextManager[object] = _mode_class()(handler)
    return mode
