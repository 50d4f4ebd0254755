"""Calls back when the program has imported a module, without importing it first."""

from __future__ import annotations

import sys

from heapgraph.system import cpython

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class _Hook:
    """A finder that lets the others find the module, and then waits for its body to run."""

    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self._name, self._callback = name, callback
        self._is_asking = self._is_done = False

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        """Have the other finders find the awaited module, and wrap its loader to call back."""
        if name != self._name or self._is_asking or self._is_done:
            return None
        self._is_asking = True
        try:
            spec: ModuleSpec | None = cpython.find_spec(name, None)
        finally:
            self._is_asking = False
        if spec is not None and spec.loader is not None:
            loader, run_body = vars(spec.loader), spec.loader.exec_module

            def run_and_call_back(module: ModuleType) -> None:
                del loader["exec_module"]
                run_body(module)
                self._is_done = True
                self._callback()

            loader["exec_module"] = run_and_call_back
        return spec


def when_imported(name: str, callback: Callable[[], None]) -> None:
    """Call `callback` once the program has imported a module, or now if it has already."""
    if name in sys.modules:
        callback()
    else:
        sys.meta_path.insert(0, _Hook(name, callback))
