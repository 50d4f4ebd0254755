"""The parts of torch's layout that are not measured. adapters/torch/direct measures the rest."""

from typing import NamedTuple

import numpy as np

from heapgraph.graph.schema import Array
from heapgraph.system import cpython
from heapgraph.system._memory import peek, words_at
from heapgraph.system.memory import WORD, bytes_at, fields, word_at
from heapgraph.system.structs import pybind
from heapgraph.system.structs.dlpack import DlpackExport

TENSOR_WORDS = 4  # of a TensorImpl, among which is the pointer to its storage
STORAGE_WORDS = 8  # of a StorageImpl, among which is the pointer to its data
CONTEXT_WORDS = 3  # of a deleter's context: the data pointer, and two captured words
SAVED_WORDS, HOOKS_WORDS = 20, 6  # of a SavedVariable, and of the record of its hooks
WEAK_COUNT_MASK = 2**31 - 1  # the top bit is a flag
# The bytes that malloc spends on each, where it cannot be asked.
USUAL_SIZES = {"TensorImpl": 208, "StorageImpl": 112, "AutogradMeta": 224}
USUAL_SIZES |= {"DifferentiableViewMeta": 336, "Node": 576}
VERSION_COUNTER_BYTES = 32


class Borrowings(NamedTuple):
    """How each of some storages has its memory.

    One that borrows with neither captured words nor a whole keeps nothing alive.
    """

    is_borrowed: Array
    captured: Array  # a row of the words that its deleter has captured, or of zeros
    wholes: Array  # the StorageImpl that it is a slice of, or 0

    @property
    def keeps_nothing(self) -> Array:
        found: Array = self.is_borrowed & ~self.captured.any(axis=1) & (self.wholes == 0)
        return found


def borrowings_at(storages: Array, data: Array) -> Borrowings:
    """Find how some StorageImpls that cannot be resized have their `data`.

    A StorageImpl has its data pointer, then a deleter and its context in either order. The context
    of borrowed memory is the data pointer again, then a std::function with its captures inline.
    That of a slice is another StorageImpl, and an owner's is never null.
    """
    words, rows = fields(storages, 0, STORAGE_WORDS).T, np.arange(len(storages))
    is_data, vtables = words[:, :-2] == data[:, None], words.T[0]
    is_borrowed = ~is_data.any(axis=1)  # an unknown layout, so nothing can be ruled out
    captured, wholes = np.zeros((len(rows), CONTEXT_WORDS - 1), np.int64), np.zeros_like(rows)
    for offset in (1, 2):
        pointers = words[rows, is_data.argmax(axis=1) + offset]
        may_lead_on = ~is_borrowed & (pointers != data) & (pointers != 0)
        context = fields(np.where(may_lead_on, pointers, 0), 0, CONTEXT_WORDS)
        has_deleter = may_lead_on & (context[0] == data)
        is_slice = may_lead_on & ~has_deleter & (context[0] == vtables)
        captured[has_deleter], wholes[is_slice] = context[1:].T[has_deleter], pointers[is_slice]
        is_borrowed |= has_deleter | is_slice | (pointers == 0)
    return Borrowings(is_borrowed, captured, wholes)


def exported_tensors(structs: Array, contexts: Array) -> Array:
    """Return the TensorImpl that each of some DLPack exports keeps; 0 if it is not torch's."""
    # torch allocates the struct right behind its handle on the tensor.
    (found,) = fields(np.where(contexts + WORD == structs, contexts, 0), 0)
    return np.asarray(found)


def exported_tensor(export: DlpackExport | None) -> int:
    """Return the TensorImpl that a DLPack export keeps; 0 if there is none, or not torch's."""
    if export is None:
        return 0
    return int(exported_tensors(*np.array([[export.struct], [export.context]], np.int64))[0])


def find_hooks(saved: object, unpack: int, field: int | None) -> tuple[int | None, list[int]]:
    """Find the record of a SavedTensor's hooks, by the address of its unpack hook.

    Returns the number of the word that points to the record, to be passed as `field` next time,
    and the record's words before the unpack hook. The pack hook is the last object among those.
    """
    words = peek(word_at(id(saved) + pybind.VALUE), SAVED_WORDS)
    for at in range(len(words)) if field is None else [field]:
        record = peek(words[at], HOOKS_WORDS) if words and words[at] % WORD == 0 else []
        if unpack in record[2:]:  # after the vtable and the pack hook
            return at, record[1 : record.index(unpack, 2)]
    return field, []


def code_of(dtype_or_device: object) -> int:
    """Return the number by which C++ knows a `torch.dtype`, or a `torch.device`'s type."""
    return bytes_at(id(dtype_or_device) + cpython.HEADER, 1)[0]


def allocator_offset(flags_offset: int) -> int:
    """Return the offset of a StorageImpl's allocator, which is the word after its flags."""
    return flags_offset // WORD * WORD + WORD


def are_borrowed(pointers: Array) -> Array:
    """Return whether each `MaybeOwned`, given by the address of its pointer, only borrows."""
    found: Array = words_at(pointers - WORD) & 1 != 0
    return found
