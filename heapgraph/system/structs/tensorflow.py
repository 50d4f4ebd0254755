"""The layout of TensorFlow's C++ tensors, whose API copies them or waits for their device.

A `Tensor` is three words of shape and dtype, and a pointer to its buffer. Where one lies in a
handle or a variable is found by the type information of that buffer.
"""

import re
from typing import NamedTuple

import numpy as np

from heapgraph.graph.schema import Array
from heapgraph.system.cxx.objects import MAX_TRIED, have_type, pointers_to
from heapgraph.system.cxx.rtti import type_at
from heapgraph.system.memory import WORD, fields, rows_at, word_at

SHAPE_BYTES, TENSOR_BYTES = 3 * WORD, 4 * WORD
DATA, ROOT, ELEMENTS = 16, 24, 32  # in a buffer; the root is that of a slice
DTYPE, RANK, WIDTH = 13, 14, 15  # bytes of a shape
EAGER_WORDS, HANDLE_WORDS, RESOURCE_WORDS, VAR_WORDS = 16, 56, 32, 16  # within which a field lies
KIND_MASK, LONG_STRING = 3, 1  # in the first of a string's three words
STRING_WORDS = 3
RESOURCE = 20  # a dtype
BUFFER = "N10tensorflow12TensorBufferE"
PLAIN_BUFFER = re.compile(r"_16BufferI(.+)EE$")
ITEM_BYTES = {
    code: size for size, codes in ((1, "bah"), (2, "st"), (4, "ijf"), (8, "lmd")) for code in codes
}


class TensorFields(NamedTuple):
    """The fields of many C++ tensors, in parallel arrays. A tensor without a buffer has zeros."""

    shapes: Array  # rows of two words
    elements: Array
    buffers: Array
    uses: Array  # how many of its buffer's references the handle or variable has

    @property
    def dtypes(self) -> Array:
        return self.shapes.view(np.uint8)[:, DTYPE]


def handles_of(eager_tensors: Array) -> Array:
    """Return the address of each eager tensor's `TensorHandle`, or 0 if it is not found."""
    return pointers_to(eager_tensors, "N10tensorflow12TensorHandleE".__eq__, EAGER_WORDS)[1]


def variables_of(buffers: Array) -> Array:
    """Return the address of the `Var` that the resource in each buffer owns, or 0.

    Each sample in turn may be only of other resources, such as tables and iterators.
    """
    (resources,), is_variable = fields(buffers, DATA), "N10tensorflow3VarE".__eq__
    for first in range(0, len(resources), MAX_TRIED):
        sample = resources[first : first + MAX_TRIED]
        offset, found = pointers_to(sample, is_variable, RESOURCE_WORDS)
        if found.any():
            (found,) = fields(resources, offset)
            return np.where(have_type(found, is_variable), found, 0)
    return np.zeros(len(resources), np.int64)


def tensors_in(objects: Array, *, are_handles: bool) -> TensorFields:
    """Read the C++ tensor inside each of some `TensorHandle`s, or else of some `Var`s."""
    words = HANDLE_WORDS if are_handles else VAR_WORDS
    offset, buffers = pointers_to(objects, BUFFER.__eq__, words)
    *shapes, elements = np.where(buffers, fields(objects, max(offset - SHAPE_BYTES, 0), 3), 0)
    # A handle has a second tensor after the first, so that no operator reuses its buffer.
    has_second = are_handles & (fields(objects, offset + TENSOR_BYTES)[0] == buffers)
    return TensorFields(np.column_stack(shapes), elements, buffers, np.where(has_second, 2, 1))


def bytes_of_whole_buffer(whole: int, item_bytes: int) -> int:
    """Return the size of a buffer that has been sliced, or 0 if it is no plain buffer."""
    # Its dtype may differ from the slice's.
    found = PLAIN_BUFFER.search(type_at(whole))
    return word_at(whole + ELEMENTS) * ITEM_BYTES.get(found[1], item_bytes) if found else 0


def text_bytes(address: int, count: int) -> int:
    """Sum the bytes of the strings in an array that are too long to be stored inline."""
    batches = rows_at(address, count, STRING_WORDS)
    columns = (rows.T for rows in batches)
    return sum(int(sizes[kinds & KIND_MASK == LONG_STRING].sum()) for kinds, sizes, _ in columns)


def sizes_of(shape: Array) -> list[int]:
    """Decode the sizes of a tensor's dimensions from the two words of its shape."""
    # A shape has up to six short sizes, up to three longer ones, or a pointer to a vector.
    rank, width = shape.view(np.uint8)[[RANK, WIDTH]].tolist()
    if width < 2:
        sizes: list[int] = shape.view(np.uint32 if width else np.uint16)[:rank].tolist()
        return sizes
    vector = int(shape[0])
    first = word_at(vector + WORD) if word_at(vector) & 1 else vector + WORD
    return [word_at(first + at * WORD) for at in range(rank)]


def whole_buffers(buffers: Array) -> Array:
    """Return the buffer that each one is a slice of, or itself if it is no slice."""
    is_slice = have_type(buffers, lambda name: "9SubBuffer" in name)
    return np.where(is_slice, fields(buffers, ROOT)[0], buffers)
