"""Reads what another thread could be changing, only while none can be.

torch lets go of the GIL in the middle of a backward pass and of `tensor.grad = None`. Reading
`.grad` at that moment follows a pointer to freed memory.
"""

import os
import re
from collections.abc import Callable
from typing import Any

from heapgraph.capture._walker import map_while_idle

# The standard library, where threads wait, and the threads of a notebook's kernel.
_IDLE_FILE = re.compile(
    rf"{re.escape(os.path.dirname(os.__file__))}[/\\](?!site-packages|dist-packages)"
    r"|.*[/\\](ipykernel|zmq)[/\\]"
)


def read_if_idle(getter: Callable[[Any], Any], tensors: list[Any]) -> list[Any] | None:
    """None if some other thread may be inside torch."""
    return map_while_idle(getter, tensors, _IDLE_FILE.match)
