"""Reads TensorFlow's C++ tensors directly, since its API copies them or waits for their device.

A `Tensor` is three words of shape and dtype, and a pointer to its buffer. Where one lies in a
handle or a variable is found by the type information of that buffer.
"""

import re
from typing import NamedTuple

import numpy as np

from heapgraph.adapters.cpp import MOST_TRIED, fields, have_type, pointers_to
from heapgraph.capture.native.rtti import WORD, type_at, word_at
from heapgraph.capture.strings import rows_at
from heapgraph.graph.schema import Array

SHAPE_BYTES, TENSOR_BYTES = 3 * WORD, 4 * WORD
COUNT, DATA, ROOT, ELEMENTS = 8, 16, 24, 32  # in a buffer; the root is that of a slice
DTYPE, RANK, WIDTH = 13, 14, 15  # bytes of a shape
EAGER_WORDS, HANDLE_WORDS, RESOURCE_WORDS, VAR_WORDS = 16, 56, 32, 16  # within which a field lies
STRING_WORDS, LONG_STRING = 3, 1  # a string starts with its kind, and then any capacity
PLAIN_BUFFER = re.compile(r"_16BufferI(.+)EE$")
ITEM_BYTES = {
    code: size for size, codes in ((1, "bah"), (2, "st"), (4, "ijf"), (8, "lmd")) for code in codes
}


class Tensors(NamedTuple):
    """Each array has an entry for each. A tensor that has no buffer has zeros."""

    shapes: Array  # rows of two words
    elements: Array
    buffers: Array
    uses: Array  # how many of its buffer's references the handle or variable has

    @property
    def dtypes(self) -> Array:
        return self.shapes.view(np.uint8)[:, DTYPE]


def _is_buffer(name: str) -> bool:
    return name == "N10tensorflow12TensorBufferE"


def handles_of(eager_tensors: Array) -> Array:
    return pointers_to(eager_tensors, "N10tensorflow12TensorHandleE".__eq__, EAGER_WORDS)[1]


def variables_of(buffers: Array) -> Array:
    """The `Var` that the resource in each of these buffers owns, or 0.

    Each sample in turn may be only of other resources, such as tables and iterators.
    """
    (resources,), is_variable = fields(buffers, DATA), "N10tensorflow3VarE".__eq__
    for first in range(0, len(resources), MOST_TRIED):
        offset, found = pointers_to(
            resources[first : first + MOST_TRIED], is_variable, RESOURCE_WORDS
        )
        if found.any():
            (found,) = fields(resources, offset)
            return np.where(have_type(found, is_variable), found, 0)
    return np.zeros(len(resources), np.int64)


def tensors_in(objects: Array, *, are_handles: bool) -> Tensors:
    """A handle has a second tensor after the first, so that no operator reuses its buffer."""
    offset, buffers = pointers_to(objects, _is_buffer, HANDLE_WORDS if are_handles else VAR_WORDS)
    words = fields(objects, max(offset - SHAPE_BYTES, 0), 3) * (buffers != 0)
    second = fields(objects, offset + TENSOR_BYTES)[0] == buffers
    return Tensors(np.ascontiguousarray(words[:2].T), words[2], buffers, 1 + (second & are_handles))


def extent_of_slice(whole: int, item_bytes: int) -> int:
    """The bytes of the buffer under a slice, whose dtype may differ; 0 if that is no plain one."""
    found = PLAIN_BUFFER.search(type_at(whole))
    return word_at(whole + ELEMENTS) * ITEM_BYTES.get(found[1], item_bytes) if found else 0


def text_bytes(address: int, count: int) -> int:
    """Of so many strings, those that are too long to lie in their elements."""
    batches = rows_at(address, count, STRING_WORDS)
    return sum(int(rows[rows[:, 0] & 3 == LONG_STRING, 1].sum()) for rows in batches)


def sizes_of(shape: Array) -> list[int]:
    """A shape has up to six short sizes, up to three longer ones, or a pointer to a vector."""
    rank, width = shape.view(np.uint8)[[RANK, WIDTH]].tolist()
    if width < 2:
        sizes: list[int] = shape.view(np.uint32 if width else np.uint16)[:rank].tolist()
        return sizes
    vector = int(shape[0])
    first = word_at(vector + WORD) if word_at(vector) & 1 else vector + WORD
    return [word_at(first + at * WORD) for at in range(rank)]


def whole_buffers(buffers: Array) -> Array:
    """The buffer that each is a slice of, or itself."""
    is_slice = have_type(buffers, lambda name: "9SubBuffer" in name)
    return np.where(is_slice, fields(buffers, ROOT)[0], buffers)


def reference_counts(objects: Array) -> Array:
    """Of buffers or handles."""
    counts: Array = fields(objects, COUNT)[0] & 2**32 - 1
    return counts
