# Reads memory without risk of a fault: csrc/system/peek.h. Each module includes its code.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t, uintptr_t

from heapgraph.system._buffers cimport no_memory

cdef enum:
    WORD = 8


cdef extern from "peek.c":
    enum: HG_PAGE
    ctypedef struct HgPages:
        bint reads_ahead
        uintptr_t heap_start, heap_bytes
    bint hg_peek(uintptr_t address, void *into, size_t nbytes)
    void hg_gather(const int64_t *addresses, size_t count, size_t nbytes, char *into)
    bint hg_is_mapped(uintptr_t address, size_t nbytes)
    uint64_t hg_mapped_word(uintptr_t address)
    HgPages *hg_pages_new()
    void hg_pages_free(HgPages *pages)
    const unsigned char *hg_page(HgPages *pages, uintptr_t address)
    uint64_t hg_word(HgPages *pages, uintptr_t address)
    uint32_t hg_half_word(HgPages *pages, uintptr_t address)
    uint8_t hg_byte(HgPages *pages, uintptr_t address)


cdef inline HgPages *new_pages() except NULL:
    cdef HgPages *pages = hg_pages_new()
    if pages == NULL:
        no_memory()
    return pages
