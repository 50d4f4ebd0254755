"""Reads what another thread could be changing, only while none can be.

torch lets go of the GIL in the middle of a backward pass and of `tensor.grad = None`. Reading
`.grad` at that moment follows a pointer to freed memory.
"""

import re
from collections.abc import Callable
from typing import Any

from heapgraph.capture._walker import map_while_idle
from heapgraph.capture.roots import STANDARD_LIBRARY

_INSTALLED = re.compile(rf"{re.escape(STANDARD_LIBRARY)}|.*(site|dist)-packages")


def read_if_idle(getter: Callable[[Any], Any], tensors: list[Any]) -> list[Any] | None:
    """None if another thread is in the user's code, or in a library's that uses torch."""
    return map_while_idle(getter, tensors, "torch", _INSTALLED.match)
