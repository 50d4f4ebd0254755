"""Compresses an array with zstd, after rearranging its bytes so that they compress twice as well.

The rows are packed in blocks, which bounds the memory that it takes. In a block, the first bytes of
all rows come together, then the second ones, and so on. Rising values are stored as differences.
"""

from collections.abc import Iterator
from typing import IO

import numpy as np
import zstandard

from heapgraph.graph.schema import Array
from heapgraph.graph.validate import Damage

QUICK, SMALL = 1, 12  # levels of zstd
BLOCK_ROWS = 2**18
RISING = ("indptr", "address_low", "text_ends")


def _blocks(array: Array) -> Iterator[Array]:
    return (array[start : start + BLOCK_ROWS] for start in range(0, len(array), BLOCK_ROWS))


def pack(name: str, array: Array, stream: IO[bytes], level: int) -> None:
    """Write the contiguous array `name` to a stream, without its type and shape."""
    with zstandard.ZstdCompressor(level).stream_writer(stream, closefd=False) as writer:
        for block in _blocks(array):
            rows = np.diff(block, prepend=block.dtype.type(0)) if name in RISING else block
            writer.write(rows.reshape(len(rows), -1).view(np.uint8).T.tobytes())


def unpack(name: str, packed: Array, into: Array) -> None:
    """Fill an array of the right type and shape from what `pack` has written. Raises Damage."""
    with zstandard.ZstdDecompressor().stream_reader(packed.data) as reader:
        for block in _blocks(into):
            if len(planes := reader.read(block.nbytes)) != block.nbytes:
                raise Damage(f"{name} is cut short")
            rows = block.reshape(len(block), -1).view(np.uint8)
            # A column at a time is several times quicker than numpy's copy of a transposed array.
            for at, plane in enumerate(np.frombuffer(planes, np.uint8).reshape(-1, len(block))):
                rows[:, at] = plane
            if name in RISING:
                np.cumsum(block, dtype=block.dtype, out=block)
        if reader.read(1):
            raise Damage(f"{name} is too long")
