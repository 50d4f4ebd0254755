from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t


cdef inline int poll(int64_t step) except -1 nogil:
    """Lets Ctrl-C through, about once in a million steps."""
    if step & 0xFFFFF == 0xFFFFF:
        with gil:
            PyErr_CheckSignals()
    return 0


cdef extern from *:
    """
    #ifdef __GNUC__
    #define hg_prefetch(address) __builtin_prefetch(address)
    #else
    #define hg_prefetch(address) ((void)0)
    #endif
    """
    void prefetch "hg_prefetch"(const void *address) noexcept nogil
