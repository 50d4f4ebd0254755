"""The layout of pybind11's instances, which has been the same since its release 2.2."""

import numpy as np

from heapgraph.graph.schema import Array
from heapgraph.graph.sets import distinct, positions_in
from heapgraph.system import cpython
from heapgraph.system._memory import fields_at, words_at
from heapgraph.system.cxx.rtti import only_vtables
from heapgraph.system.glibc.layout import MallocColumn
from heapgraph.system.memory import WORD
from heapgraph.system.pyobjects import are_objects, types_at

BASE_TYPE = "pybind11_object"
VALUE = cpython.HEADER  # a pointer to the C++ object, and then its smart pointer
VALUE_BYTES = 24
FLAGS = VALUE + VALUE_BYTES + 8  # after the list of weak references
OWNED, HAS_HOLDER, HAS_PATIENTS = 1, 4, 16
PATIENTS = 16  # the offset of the vector in an entry of the table of `keep_alive`
# The record of a bound type starts with its Python type, its C++ type, its size and its alignment.
CPP_TYPE, SIZE, ALIGNMENT = 8, 16, 24
MIN_RECORD, MAX_ALIGNMENT = 96, 64  # bytes


def own_values(instances: Array) -> Array:
    """Return whether the instance at each address keeps its C++ object alive."""
    found: Array = words_at(instances + FLAGS) & (OWNED | HAS_HOLDER) != 0
    return found


def is_registry_entry(pointers: Array) -> Array:
    """Return whether each pointer is in pybind11's table of instances, which owns nothing.

    An entry is the address of a C++ object, and then that of its instance.
    """
    before, word, after = (words_at(pointers + offset) for offset in (-8, 0, 8))
    found: Array = _is_instance_of(after, word) | _is_instance_of(word, before)
    return found


def _is_instance_of(instances: Array, values: Array) -> Array:
    """Return whether each address is a pybind11 instance that wraps the matching C++ object."""
    found: Array = are_objects(instances) & (values != 0) & (words_at(instances + VALUE) == values)
    return found


def nurses(entries: Array) -> Array:
    """Return the instance that owns each entry of the `keep_alive` table; 0 for another block.

    pybind11 calls that instance a nurse, and the objects that it keeps alive its patients.
    """
    instances = words_at(entries + 8)  # after the link of its hash table
    has_patients = are_objects(instances) & (words_at(instances + FLAGS) & HAS_PATIENTS != 0)
    return np.where(has_patients, instances, 0)


def without_padding(blocks: Array, instances: Array, constants: Array) -> Array:
    """Shorten the malloc blocks of these instances' C++ objects to the size of their type.

    The rest of such a block has stale words from its last user. An enum's is nearly all rest.
    """
    starts, kinds = np.ascontiguousarray(blocks[:, MallocColumn.START]), types_at(instances)
    types, records = distinct(kinds), starts[blocks[:, MallocColumn.NBYTES] >= MIN_RECORD]
    records = records[positions_in(types, fields_at(records)) >= 0]
    sizes, alignments = words_at(records + SIZE), words_at(records + ALIGNMENT)
    is_record = only_vtables(words_at(records + CPP_TYPE), constants) != 0
    is_record &= (alignments > 0) & (alignments <= MAX_ALIGNMENT) & (sizes >= alignments)
    type_sizes = np.zeros(len(types), np.int64)
    type_sizes[positions_in(types, fields_at(records[is_record]))] = sizes[is_record]

    values = words_at(instances + VALUE)
    at, nbytes = positions_in(starts, values), type_sizes[positions_in(types, kinds)]
    # An object with virtual functions may be of a larger type than its instance knows.
    is_known = (at >= 0) & (nbytes > 0) & (only_vtables(words_at(values), constants) == 0)
    at, blocks = at[is_known], blocks.copy()
    blocks[at, MallocColumn.NBYTES] = np.minimum(
        blocks[at, MallocColumn.NBYTES], nbytes[is_known] // WORD * WORD
    )
    found: Array = blocks[blocks[:, MallocColumn.NBYTES] > 0]
    return found
