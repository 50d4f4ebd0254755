"""record_allocations: remembers where storages are made, in every library that can tell."""

import logging
import threading
from contextlib import AbstractContextManager, ExitStack
from types import TracebackType

from heapgraph._guard import guarded
from heapgraph.adapters.import_hook import when_imported
from heapgraph.adapters.registry import ADAPTERS

log = logging.getLogger("heapgraph.jobs")


class _Recording:
    """Enters and leaves the libraries' own blocks, behind the guard."""

    def __init__(self, blocks: list[AbstractContextManager[object]]) -> None:
        self._blocks = blocks
        self._entered: list[ExitStack] = []

    @guarded
    def __enter__(self) -> object:
        with ExitStack() as stack:
            for block in self._blocks:
                stack.enter_context(block)
            self._entered.append(stack.pop_all())
        return self

    @guarded
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._entered.pop().close()


@guarded
def record_allocations() -> AbstractContextManager[object]:
    """Remember where each storage is made in this thread, while the block runs.

    Snapshots then give those storages an `allocation_stack`, on every device. CUDA's own history
    is neither used nor changed.
    """
    blocks = [block for a in ADAPTERS if (block := a.record_allocations()) is not None]
    if not blocks:
        raise RuntimeError("record_allocations() watches torch's operators: import torch first")
    return _Recording(blocks)


def record_from_import(blocks: ExitStack) -> None:
    """Record from the moment that the program has imported torch, until `blocks` is closed."""

    def start() -> None:
        if threading.current_thread() is threading.main_thread():
            blocks.enter_context(record_allocations())
        else:
            log.warning("heapgraph: no stacks are recorded, since another thread imported torch")

    when_imported("torch", start)
