"""Reads DLPack exports, by which one array library lends memory to another."""

from typing import NamedTuple

from heapgraph.system._memory import dlpack_contents, peek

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


def export_at(pointer: int, data: int) -> DlpackExport | None:
    """Return the export that a pointer leads to, or None unless it exports the bytes at `data`."""
    for layout in LAYOUTS:
        words = peek(pointer, max(layout) + 1)
        if words and data in (words[layout.data], words[layout.data] + words[layout.byte_offset]):
            return DlpackExport(pointer, words[layout.context])
    return None
