"""The parts of torch's layout that are not measured. adapters/torch/direct measures the rest."""

from typing import NamedTuple

from heapgraph.graph.schema import Array
from heapgraph.system import cpython
from heapgraph.system._memory import peek, words_at
from heapgraph.system.memory import WORD, bytes_at, word_at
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


class Borrowing(NamedTuple):
    """How a storage has memory that it does not own. With neither field, it keeps nothing alive."""

    captured: tuple[int, ...] = ()  # the words that its deleter has captured
    whole: int = 0  # the StorageImpl that it is a slice of


def borrowing_at(storage: int, data: int) -> Borrowing | None:
    """Return how a StorageImpl that cannot be resized borrows its data, or None if it owns it.

    A StorageImpl has its data pointer, then a deleter and its context in either order. The context
    of borrowed memory is the data pointer again, then a std::function with its captures inline.
    That of a slice is another StorageImpl, and an owner's is never null.
    """
    words = peek(storage, STORAGE_WORDS)
    if data not in words[:-2]:
        return Borrowing()  # an unknown layout, so nothing can be ruled out
    at = words.index(data)
    for pointer in words[at + 1 : at + 3]:
        context = peek(pointer, CONTEXT_WORDS) if pointer != data else []
        if not pointer:
            return Borrowing()
        if context[:1] == [data]:
            return Borrowing(captured=tuple(context[1:]))
        if context[:1] == words[:1]:  # the same vtable
            return Borrowing(whole=pointer)
    return None


def exported_tensor(export: DlpackExport | None) -> int:
    """Return the address of the TensorImpl that a DLPack export keeps; 0 if it is not torch's."""
    # torch allocates the struct right behind its handle on the tensor.
    return word_at(export.context) if export and export.context + WORD == export.struct else 0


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
