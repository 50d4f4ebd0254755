# Part of _process.pyx: the contexts that this process has on GPUs.

from libc.stdint cimport int64_t


cdef extern from "gpus.h":
    ctypedef struct HgCudaContext:
        int ordinal
        char *uuid
        int64_t pool_reserved, pool_used
    int hg_cuda_contexts(double seconds, const HgCudaContext **contexts)


def cuda_contexts(double seconds):
    cdef const HgCudaContext *found = NULL
    cdef int count = hg_cuda_contexts(seconds, &found)
    return list_contexts(found, count)


cdef list list_contexts(const HgCudaContext *found, int count):
    cdef int at
    if count < 0:
        PyErr_SetFromErrno(OSError)
    return [
        (found[at].ordinal, found[at].uuid[:16], found[at].pool_reserved, found[at].pool_used)
        for at in range(count)
    ]
