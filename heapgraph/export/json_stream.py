"""Writes long JSON arrays a piece at a time."""

from collections.abc import Iterable, Sequence
from typing import BinaryIO

import numpy as np

from heapgraph.graph.schema import Array


def number_rows(columns: Sequence[Array]) -> bytes:
    """Format columns of integers below 2**32: a line for each row, a comma before each number."""
    if not len(columns[0]):
        return b""
    widths = [len(str(int(column.max()))) for column in columns]
    text = np.zeros((sum(widths) + len(widths) + 1, len(columns[0])), np.uint8)
    start = 0
    for column, width in zip(columns, widths, strict=True):
        text[start] = ord(",")
        rest = column.astype(np.uint32)
        for place in range(width):
            higher = rest // 10
            digits = rest - higher * 10 + ord("0")
            # The mask blanks leading zeros. np.where would take over ten times as long.
            text[start + width - place] = digits * (rest != 0) if place else digits
            rest = higher
        start += width + 1
    text[start] = ord("\n")
    return text.T.tobytes().translate(None, b"\0")  # the zeros stand where a number is short


def write_array(stream: BinaryIO, name: str, pieces: Iterable[bytes]) -> None:
    """Append a named array to an open JSON object, from pieces that each start with a comma."""
    stream.write(f',\n"{name}":['.encode())
    skip = 1
    for piece in filter(None, pieces):
        stream.write(piece[skip:])
        skip = 0
    stream.write(b"]")
