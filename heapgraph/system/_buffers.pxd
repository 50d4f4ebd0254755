# csrc/containers.h and csrc/peek.h, for the modules that read native memory. Each includes their
# code, since modules that are built side by side would overwrite a shared object file.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t, uintptr_t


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


cdef extern from "peek.c":
    enum: HG_PAGE
    ctypedef struct HgPages:
        bint reads_ahead
        uintptr_t heap_start, heap_bytes
    bint hg_peek(uintptr_t address, void *into, size_t nbytes)
    bint hg_is_mapped(uintptr_t address, size_t nbytes)
    uint64_t hg_mapped_word(uintptr_t address)
    HgPages *hg_pages_new()
    void hg_pages_free(HgPages *pages)
    const unsigned char *hg_page(HgPages *pages, uintptr_t address)
    uint64_t hg_word(HgPages *pages, uintptr_t address)
    uint32_t hg_half_word(HgPages *pages, uintptr_t address)
    uint8_t hg_byte(HgPages *pages, uintptr_t address)


cdef inline HgVector empty_vector() noexcept:
    return HgVector(NULL, 0, 0)


cdef inline HgMap empty_map() noexcept:
    return HgMap(NULL, 0, 0)


cdef inline int no_memory() except -1:
    raise MemoryError("not enough memory for the snapshot; the process is unharmed")


cdef inline HgPages *new_pages() except NULL:
    cdef HgPages *pages = hg_pages_new()
    if pages == NULL:
        no_memory()
    return pages


cdef inline int64_t *new_row(HgVector *table, size_t width) except NULL:
    """Room for a row at the end of a table of int64."""
    cdef void *row = hg_vector_extend(table, width * sizeof(int64_t))
    if row == NULL:
        no_memory()
    return <int64_t *>row


cdef inline int put(HgMap *map, uint64_t key, uintptr_t value) except -1:
    return 0 if hg_map_put(map, key, value) else no_memory()


cdef inline bytes contents(const HgVector *table):
    return table.data[:table.used] if table.used else b""
