"""Releases what an interactive interpreter keeps of the last error."""

import gc
import sys

from heapgraph._guard import guarded
from heapgraph._snapshot import snapshot
from heapgraph.analysis.diff.comparable import unseen_by
from heapgraph.analysis.index.heap import Heap
from heapgraph.graph.sets import is_among
from heapgraph.results.base import details_of
from heapgraph.results.freed import Freed

LAST_ERROR = ("last_exc", "last_value", "last_type", "last_traceback")
FORMATTERS = ("InteractiveTB", "SyntaxTB")
IN_FORMATTERS = ("tb", "last_syntax_error")
IN_RESULTS = ("error_in_exec", "error_before_exec")


def _set_to_none(owner: object, attributes: tuple[str, ...]) -> None:
    for attribute in attributes:
        if getattr(owner, attribute, None) is not None:
            setattr(owner, attribute, None)


def _drop_last_error() -> None:
    """Drop the references that `sys` and IPython keep to the last error.

    Changing the error, or clearing its frames, would change what a variable of the user's refers
    to, and close any generator among them.
    """
    for name in LAST_ERROR:
        vars(sys).pop(name, None)
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    shell = get_ipython() if get_ipython else None
    for name in FORMATTERS:
        formatter = getattr(shell, name, None)
        _set_to_none(formatter, IN_FORMATTERS)
        # After %debug, the debugger keeps the stack that it last showed.
        debugger = getattr(formatter, "pdb", None)
        if debugger is not None and not getattr(debugger, "curframe", None):
            _set_to_none(formatter, ("pdb",))
    _set_to_none(getattr(shell, "last_execution_result", None), IN_RESULTS)


def _comparable_bytes(heap: Heap, other: Heap) -> dict[str, int]:
    """Sum a heap's storage bytes by device, without storages that `other` could not have seen."""
    storages = heap.memory.storages()
    return heap.memory.bytes_of(storages[~is_among(storages, unseen_by(heap, other))])


@guarded
def clear_tracebacks() -> dict[str, int]:
    """Release the last error and its frames, collect, and return the bytes freed by device.

    Variables are left alone, so an exception that one of them holds stays whole.
    """
    try:
        earlier = details_of(snapshot()).heap
    finally:  # without the memory to measure, releasing is needed all the more
        _drop_last_error()
        gc.collect()
    later = details_of(snapshot()).heap
    before, after = _comparable_bytes(earlier, later), _comparable_bytes(later, earlier)
    freed = {device: nbytes - after.get(device, 0) for device, nbytes in before.items()}
    return Freed({device: nbytes for device, nbytes in freed.items() if nbytes > 0})
