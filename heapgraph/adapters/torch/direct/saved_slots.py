"""Finds where each type of autograd node keeps its saved tensors, without making one.

A `_raw_saved_` getter wraps the address of a field, and does not read it. So it is called on a
stand-in: a buffer in the place of the node. For a list it reads two words, the ends of a vector.
Those are filled in so that the first item's address tells which words they were.
"""

import sys
from typing import Any

import numpy as np

from heapgraph.adapters.torch.api import Api
from heapgraph.adapters.torch.direct.layout import Offsets
from heapgraph.adapters.torch.direct.probes import LayoutMismatch, instance_value
from heapgraph.adapters.torch.shared import RAW_SAVED
from heapgraph.system import cpython
from heapgraph.system._memory import object_at
from heapgraph.system.memory import WORD

NODE_WORDS = 1024
FIRST_ITEM = 1 << 40  # no address that is read


def measure_saved_slots(api: Api, at: Offsets) -> dict[str, list[tuple[str, int, bool]]]:
    """List, by type of autograd node, each saved tensor's name, offset and whether it is a list.

    It would crash, rather than fail, if torch's generated getters changed: call it in a child.
    """
    # The low byte of every word is zero, since the flag after a list says that it was released.
    stride = int(np.lcm(at.saved_size, 256))
    node = FIRST_ITEM + stride * np.arange(NODE_WORDS, dtype=np.int64)
    start = node.ctypes.data
    wrapper = np.zeros(at.node_wrapper // WORD + 2, np.int64)
    wrapper[0] = sys.maxsize >> 40  # a large reference count
    wrapper[at.node_wrapper // WORD] = start

    def locate_slot(name: str, value: Any) -> tuple[str, int, bool]:
        is_list = type(value) is tuple
        if is_list:
            offset = (instance_value(value[0]) - FIRST_ITEM) // stride * WORD
        else:
            offset = instance_value(value) - start
        if not at.accumulator_variable <= offset < NODE_WORDS * WORD:
            raise LayoutMismatch(f"{name} was not found")
        return name.removeprefix(RAW_SAVED), offset, is_list

    found = {}
    for name, kind in vars(api.find("_C._functions")).items():
        if isinstance(kind, type):
            wrapper[cpython.OB_TYPE // WORD] = id(kind)
            found[name] = [
                locate_slot(getter_name, getter.__get__(object_at(wrapper.ctypes.data)))
                for getter_name, getter in vars(kind).items()
                if getter_name.startswith(RAW_SAVED)
            ]
    return found
