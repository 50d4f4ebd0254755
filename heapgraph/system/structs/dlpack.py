"""Reads DLPack exports, by which one array library lends memory to another."""

import datetime
from typing import NamedTuple

from heapgraph.capture._walker import dlpack_contents, peek

CAPSULE_TYPE = type(datetime.datetime_CAPI)
DEVICES = {1: "cpu", 2: "cuda:{}", 3: "cpu", 8: "mps:{}", 10: "cuda:{}", 14: "xpu:{}"}


class Export(NamedTuple):
    """Memory on loan."""

    struct: int  # the address of the managed tensor
    context: int  # the address of whatever the exporter keeps it by; numpy's is the array
    device: str = ""
    address: int = 0
    nbytes: int = 0


class _Layout(NamedTuple):
    """Where a managed tensor's fields are, in 64-bit words."""

    data: int
    byte_offset: int
    context: int


LAYOUTS = (_Layout(0, 5, 6), _Layout(4, 9, 1))  # DLManagedTensor, and DLManagedTensorVersioned


def export_in(capsule: object) -> Export | None:
    """The export that a capsule owns, if it owns one."""
    contents = dlpack_contents(capsule)
    if contents is None:
        return None
    device_type, index, address, nbytes, struct, context = contents
    device = DEVICES.get(device_type, "dlpack:{}").format(index)
    return Export(struct, context, device, address, nbytes)


def export_at(pointer: int, data: int) -> Export | None:
    """The export that a pointer of unknown kind leads to, if that is one of the bytes at `data`."""
    for layout in LAYOUTS:
        words = peek(pointer, max(layout) + 1)
        if words and data in (words[layout.data], words[layout.data] + words[layout.byte_offset]):
            return Export(pointer, words[layout.context])
    return None
