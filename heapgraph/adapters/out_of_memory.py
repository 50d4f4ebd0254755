"""Recognises the out-of-memory errors of the array libraries, without importing any.

`heapgraph run` loads it into a job, which has neither numpy nor the adapters.
"""

from __future__ import annotations

from heapgraph.adapters.torch import oom as torch
from heapgraph.system.introspect import member_type

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from heapgraph.capture.protocol import OutOfMemoryListener


def _is_jax_oom(error: BaseException) -> bool:
    kind = member_type("jax.errors", "JaxRuntimeError")
    text = error.args[0] if kind and issubclass(type(error), kind) and error.args else None
    return type(text) is str and ("RESOURCE_EXHAUSTED" in text or "Out of memory" in text)


def _is_tensorflow_oom(error: BaseException) -> bool:
    kind = member_type("tensorflow.python.framework.errors_impl", "ResourceExhaustedError")
    return kind is not None and issubclass(type(error), kind)


# `registry.register` adds those of each adapter.
TESTS = [torch.is_out_of_memory, _is_jax_oom, _is_tensorflow_oom]
OBSERVERS: list[Callable[[OutOfMemoryListener], Callable[[], None]]] = [torch.observe]


def is_from_array_library(error: BaseException) -> bool:
    """Return whether an exception is the out-of-memory error of a library that uses devices."""
    return any(test(error) for test in TESTS)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or is_from_array_library(error)


def related_errors(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error, and those that it wraps, groups or interrupted."""
    waiting, seen = [error], set()
    while waiting:
        error = waiting.pop()
        if error is not None and id(error) not in seen:
            seen.add(id(error))
            yield error
            waiting += [error.__context__, error.__cause__]
            if isinstance(error, BaseExceptionGroup):
                waiting += error.exceptions


def out_of_memory_in(error: BaseException | None) -> BaseException | None:
    """Return the out-of-memory error that an exception is, or is related to."""
    return next((each for each in related_errors(error) if is_out_of_memory(each)), None)


def observe_out_of_memory(listener: OutOfMemoryListener) -> list[Callable[[], None]]:
    """Tell a listener of devices' failures as they happen. Returns the functions that end that."""
    return [observe(listener) for observe in OBSERVERS]
