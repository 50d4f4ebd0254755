"""record_allocations: remembers where storages are made, in every library that can tell."""

from contextlib import AbstractContextManager, ExitStack
from types import TracebackType

from heapgraph._guard import guarded
from heapgraph.adapters.registry import ADAPTERS


class _RecordingContext:
    """Enters and leaves each library's own context manager, behind the guard."""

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
    return _RecordingContext(blocks)
