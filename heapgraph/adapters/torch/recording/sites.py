"""Tells where an operator is being called: its stack, its modules and its phase."""

import functools
import os
import weakref
from collections.abc import Iterable
from itertools import dropwhile, takewhile
from types import CodeType
from typing import Any

from heapgraph._guard import Hidden
from heapgraph.adapters.torch.api import Api
from heapgraph.capture.python.roots import OWN_FOLDER
from heapgraph.capture.steps import CallStack, OperatorSite, StackEntry
from heapgraph.graph.schema import Phase
from heapgraph.system._process import calls_in_progress, calls_key, running_instances

MAX_FRAMES = 32
MAX_REMEMBERED_STACKS = 4096
MODULE_METHODS, OPTIMIZER_METHODS = ("_call_impl", "forward"), ("step",)
# Frames that only pass a call on.
RELAYING_FUNCTIONS = (
    "Module._call_impl",
    "Module._call_impl.<locals>.inner",
    "Module._wrapped_call_impl",
)
RELAYING_FILES = tuple(
    os.path.join("torch", *name.split("/"))
    for name in ("_dynamo/eval_frame.py", "_compile.py", "utils/_python_dispatch.py")
)


def format_frame(filename: str, line: int, function: str) -> str:
    return f"{filename}:{line} in {function}".replace("\n", " ")[-1000:]


def _is_relaying(code: CodeType) -> bool:
    """Return whether a function is one of torch's that only pass a call on."""
    return code.co_filename.endswith(RELAYING_FILES) or code.co_qualname in RELAYING_FUNCTIONS


def _is_ours(frame: tuple[CodeType, int]) -> bool:
    """Return whether a frame runs heapgraph's own code."""
    return frame[0].co_filename.startswith(OWN_FOLDER)


class SiteFinder(Hidden):
    """Finds the site of each operator, in the order in which they run. It installs no hook."""

    def __init__(self, api: Api) -> None:
        self._module, self._optimizer = api.find("nn.Module"), api.find("optim.Optimizer")
        self._backward_pass = api.call("_C._current_graph_task_id")
        self._is_grad_enabled, self._requires_grad = api.call("is_grad_enabled"), api.requires_grad
        self._stacks: dict[bytes, CallStack] = {}
        self._is_after_backward = False

    def start_step(self) -> None:
        """Begin a new training step, which is in its forward phase."""
        self._is_after_backward = False

    def site(self, operator: str, inputs: Iterable[Any]) -> OperatorSite:
        """Describe where an operator is being called: its stack, its modules and its phase."""
        modules = running_instances(self._module, MODULE_METHODS)
        stack = self._stacks.get(key := calls_key()) or self._new_stack(key)
        return OperatorSite(operator, stack, modules, self._phase(bool(modules), inputs))

    def _phase(self, in_module: bool, inputs: Iterable[Any]) -> str:
        """Return the phase of training that the running operator belongs to."""
        # A forward pass starts with a module's call or a graph's node, and ends at backward.
        if self._backward_pass() >= 0:
            self._is_after_backward = True
            return Phase.BACKWARD
        if in_module or (
            self._is_after_backward
            and self._is_grad_enabled()
            and any(map(self._requires_grad, inputs))
        ):
            self._is_after_backward = False
        elif running_instances(self._optimizer, OPTIMIZER_METHODS):
            return Phase.OPTIMIZER
        return Phase.OTHER if self._is_after_backward else Phase.FORWARD

    def _new_stack(self, key: bytes) -> CallStack:
        """Capture the running Python stack, and cache it under `key` while its code lives."""
        if len(self._stacks) > MAX_REMEMBERED_STACKS:
            self._stacks.clear()
        running = list(dropwhile(_is_ours, calls_in_progress()))
        frames = [frame for frame in running if not _is_relaying(frame[0]) and not _is_ours(frame)]
        inside = takewhile(lambda frame: not _is_ours(frame), running)  # peak() is the outer one
        text = (format_frame(c.co_filename, line, c.co_name) for c, line in frames[:MAX_FRAMES])
        # The key has addresses, which other code could get once this code is gone.
        forget = functools.partial(self._stacks.pop, key)
        watchers = [weakref.ref(code, forget) for code, _ in running]
        calls = tuple(
            StackEntry(code.co_filename, line, code.co_qualname, watcher)
            for (code, line), watcher in zip(inside, watchers, strict=False)
        )
        stack = self._stacks[key] = CallStack("\n".join(reversed(list(text))), calls, watchers)
        return stack
