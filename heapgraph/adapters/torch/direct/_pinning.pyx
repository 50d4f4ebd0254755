"""Takes weak references to storages, so that their addresses stay theirs. See _pinning.pyi."""

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uintptr_t

import numpy as np

cdef extern from *:
    """
    #ifdef _MSC_VER
    #include <intrin.h>
    #define hg_increment(address) _InterlockedIncrement((volatile long *)(address))
    #else
    #define hg_increment(address) __atomic_fetch_add((uint32_t *)(address), 1, __ATOMIC_RELAXED)
    #endif
    """
    void increment "hg_increment"(uintptr_t address)

# `TorchLayout` in layout.py documents these.
cdef struct Offsets:
    int64_t count, weak_count, tensor_storage, tensor_meta


cdef inline uintptr_t load(uintptr_t address) noexcept:
    return (<volatile uintptr_t *>address)[0]


cdef uintptr_t pin_storage(const Offsets *at, uintptr_t tensor, uintptr_t vtable) noexcept:
    cdef uintptr_t storage = load(tensor + at.tensor_storage) if tensor else 0
    if not storage or load(storage) != vtable or not (<volatile uint32_t *>(storage + at.count))[0]:
        return 0
    increment(storage + at.weak_count)
    return storage


def pin_storages(dict layout, list tensors, bint with_gradients):
    # These are the reads that torch's own getters would make, of objects that the list keeps
    # alive. A copy of their pages would be out of date when the count is written.
    cdef Offsets at = layout
    cdef uintptr_t tensor, meta, vtable = layout["vtables"][1]
    cdef int64_t wrapped = layout["tensor_wrapper"], grad = layout["meta_grad"]
    result = np.zeros((len(tensors), 2), np.int64)
    cdef int64_t[:, ::1] pinned = result
    cdef Py_ssize_t number
    for number in range(len(tensors)):
        tensor = load(<uintptr_t><PyObject *>tensors[number] + wrapped)
        pinned[number, 0] = pin_storage(&at, tensor, vtable)
        meta = load(tensor + at.tensor_meta) if tensor and with_gradients else 0
        if meta:
            pinned[number, 1] = pin_storage(&at, load(meta + grad), vtable)
    return result
