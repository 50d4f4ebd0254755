"""Reads DLPack exports, by which one array library lends memory to another."""

from typing import NamedTuple

import numpy as np

from heapgraph.graph.schema import Array
from heapgraph.system._memory import dlpack_contents
from heapgraph.system.memory import fields

DEVICES = {1: "cpu", 2: "cuda:{}", 3: "cpu", 8: "mps:{}", 10: "cuda:{}", 14: "xpu:{}"}


class DlpackExport(NamedTuple):
    """Memory that one library has lent to another."""

    struct: int  # the address of the managed tensor
    context: int  # the address of whatever the exporter keeps it by; numpy's is the array
    device: str = ""
    address: int = 0
    nbytes: int = 0


class _ManagedTensorLayout(NamedTuple):
    """Where a managed tensor's fields are, in 64-bit words."""

    data: int
    byte_offset: int
    context: int


LAYOUTS = (
    _ManagedTensorLayout(0, 5, 6),
    _ManagedTensorLayout(4, 9, 1),
)  # DLManagedTensor, and DLManagedTensorVersioned


def export_in(capsule: object) -> DlpackExport | None:
    """Return the export that a capsule owns, or None if it owns none."""
    contents = dlpack_contents(capsule)
    if contents is None:
        return None
    device_type, index, address, nbytes, struct, context = contents
    device = DEVICES.get(device_type, "dlpack:{}").format(index)
    return DlpackExport(struct, context, device, address, nbytes)


def contexts_at(pointers: Array, data: Array) -> Array:
    """Return the context of the export that each pointer leads to, if that has `data`; else 0."""
    found = np.zeros(len(pointers), np.int64)
    for layout in reversed(LAYOUTS):
        words = fields(pointers, 0, max(layout) + 1)
        start = words[layout.data]
        is_export = (start == data) | (start + words[layout.byte_offset] == data)
        found[is_export] = words[layout.context][is_export]
    return found
