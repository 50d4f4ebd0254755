# Part of _memory.pyx: reads the capsules of the DLPack standard.

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t
from libc.string cimport strcmp


# The structs of the DLPack standard, as far as they are read.
cdef struct DLTensor:
    void *data
    int32_t device_type, device_id, ndim
    uint8_t code, bits
    uint16_t lanes
    int64_t *shape
    int64_t *strides
    uint64_t byte_offset

cdef struct DLManaged:
    DLTensor tensor
    void *context

cdef struct DLManagedVersioned:
    uint32_t major, minor
    void *context
    void *deleter
    uint64_t flags
    DLTensor tensor


def dlpack_contents(capsule):
    cdef const char *name = PyCapsule_GetName(capsule)
    cdef DLTensor *tensor
    cdef void *context
    if name == NULL:
        return None
    cdef void *managed = PyCapsule_GetPointer(capsule, name)
    if not strcmp(name, "dltensor") or not strcmp(name, "numpy_dltensor"):
        tensor, context = &(<DLManaged *>managed).tensor, (<DLManaged *>managed).context
    elif not strcmp(name, "dltensor_versioned") or not strcmp(name, "numpy_dltensor_versioned"):
        if (<DLManagedVersioned *>managed).major != 1:
            return None
        tensor = &(<DLManagedVersioned *>managed).tensor
        context = (<DLManagedVersioned *>managed).context
    else:
        return None

    cdef int64_t dense = 1, span = 1
    cdef int axis
    for axis in range(tensor.ndim):
        dense *= tensor.shape[axis]
        if tensor.strides != NULL:
            span += (tensor.shape[axis] - 1) * max(tensor.strides[axis], 0)
    cdef int64_t elements = span if tensor.strides != NULL and dense else dense
    return (
        tensor.device_type,
        tensor.device_id,
        <uintptr_t>tensor.data + tensor.byte_offset,
        elements * tensor.bits * tensor.lanes // 8,
        <uintptr_t>managed,
        <uintptr_t>context,
    )
