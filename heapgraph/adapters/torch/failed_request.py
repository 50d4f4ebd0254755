"""Reads from torch's out-of-memory message which allocation has failed."""

import os
import re
import sys
from decimal import Decimal

from heapgraph.adapters.torch.variables import allocator_settings
from heapgraph.graph.arrays import FailedRequest

SIZE = r"([\d.]+ (?:bytes|[KMGT]iB))"
UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}


def _size_in(text: str, pattern: str) -> int:
    """Parse the size that stands in a text where the pattern has `{}`; 0 if there is none."""
    found = re.search(pattern.format(SIZE), text)
    number, _, unit = (found[1] if found else "0 bytes").partition(" ")
    return int(Decimal(number) * UNITS[unit])


def failed_request(error: BaseException) -> FailedRequest | None:
    """Parse an out-of-memory error's message. Its sizes on a device have only two decimals."""
    text = error.args[0] if error.args and type(error.args[0]) is str else ""
    if nbytes := _size_in(text, "you tried to allocate {}"):
        pages = os.sysconf("SC_PHYS_PAGES") if sys.platform != "win32" else 0
        return FailedRequest("cpu", nbytes, pages * os.sysconf("SC_PAGE_SIZE") if pages else 0)
    index = re.search(r"GPU (\d+) has a total", text)
    if index is None or not (nbytes := _size_in(text, "Tried to allocate {}")):
        return None
    device = f"{'xpu' if text.startswith('XPU') else 'cuda'}:{index[1]}"
    capacity = _size_in(text, "{} allowed") or _size_in(text, "total capacity of {}")
    free = _size_in(text, "of which {} is free")
    return FailedRequest(device, nbytes, capacity, free, *allocator_settings())
