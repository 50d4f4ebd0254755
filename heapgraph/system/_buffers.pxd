# The growing vectors and hash maps of csrc/system/containers.h. Each module includes their code,
# since modules that are built side by side would overwrite a shared object file.

from libc.stdint cimport int64_t, uint64_t, uintptr_t


cdef extern from "containers.c":
    ctypedef struct HgVector:
        char *data
        size_t used, capacity
    void *hg_vector_extend(HgVector *vector, size_t nbytes)
    void hg_vector_free(HgVector *vector)

    ctypedef struct HgMap:
        void *slots
        size_t mask, count
    uintptr_t hg_map_get(const HgMap *map, uint64_t key)
    bint hg_map_put(HgMap *map, uint64_t key, uintptr_t value)
    void hg_map_free(HgMap *map)


cdef inline HgVector empty_vector() noexcept:
    return HgVector(NULL, 0, 0)


cdef inline HgMap empty_map() noexcept:
    return HgMap(NULL, 0, 0)


cdef inline int no_memory() except -1:
    raise MemoryError("not enough memory for the snapshot; the process is unharmed")


cdef inline int64_t *new_row(HgVector *table, size_t width) except NULL:
    """Room for a row at the end of a table of int64."""
    cdef void *row = hg_vector_extend(table, width * sizeof(int64_t))
    if row == NULL:
        no_memory()
    return <int64_t *>row


cdef inline int put(HgMap *map, uint64_t key, uintptr_t value) except -1:
    return 0 if hg_map_put(map, key, value) else no_memory()


cdef inline bytes as_bytes(const HgVector *table):
    return table.data[:table.used] if table.used else b""
