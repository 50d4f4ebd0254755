"""The layout of the one object of CuPy's whose fields have no getters."""

from heapgraph.system._memory import peek
from heapgraph.system.memory import WORD
from heapgraph.system.pyobjects import instance_bytes


def possible_exports(memory: object, dlpack_memory: type, base_memory: type) -> tuple[int, ...]:
    """Return the words that a `DLPackMemory` adds to its base. One points to its DLPack export."""
    start, end = instance_bytes(base_memory), instance_bytes(dlpack_memory)
    return tuple(filter(None, peek(id(memory) + start, (end - start) // WORD)))
