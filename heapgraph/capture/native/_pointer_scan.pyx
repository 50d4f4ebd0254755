"""Finds the pointers among blocks of memory, without knowing their types.

Memory that was never written keeps the words of its last user, which look like pointers. So the
parts of the standard library's containers that are known to be unused are skipped.
_pointer_scan.pyi documents the functions.
"""

from libc.stdint cimport int64_t, uint8_t, uint64_t, uintptr_t

from heapgraph.system._buffers cimport HgVector, as_bytes, hg_vector_free, new_row, no_memory
from heapgraph.system._peek cimport (
    HG_PAGE, WORD, HgPages, hg_is_mapped, hg_mapped_word, hg_pages_free, hg_word, new_pages,
)

import mmap

import numpy as np

cdef uint64_t PAGE = mmap.PAGESIZE


cdef extern from "address_set.c":
    ctypedef bint c_bool "bool"
    ctypedef struct HgAddressSet:
        pass
    bint hg_set_init(HgAddressSet *places)
    void *hg_set_add(HgAddressSet *places, uintptr_t address, c_bool *failed)
    uint64_t hg_set_seal(HgAddressSet *places)
    int hg_set_rank(const HgAddressSet *places, const void *pointer)
    void hg_set_free(HgAddressSet *places)

cdef enum:
    HEADER = 16  # bytes of a malloc chunk before its block
    MET = 1
    EXCLUDED = 2
    DEQUE_BYTES = 512  # of each of its blocks, at most
    MIN_MAPPED_CHUNK = 1 << 17  # unless the program has set another
    SHORT_STRING = 16  # bytes, which a std::string keeps in itself
    CONTROL_GROUP = 16  # bytes that follow those of a hash table's slots
    MIN_BUFFER = 512  # bytes before a header at the end of a block
    MAX_TRAILER = 512  # bytes of such a header
    MAX_SLACK = 40  # bytes that malloc may add to a request


cdef class PointerScan:
    cdef HgPages *pages
    cdef HgAddressSet places
    cdef int[::1] by_rank
    cdef HgVector pointers, waiting
    cdef const int64_t[::1] starts, sizes, extents
    cdef bint looks_inside, is_excluding
    cdef int64_t[::1] used
    cdef uint8_t[::1] is_met
    cdef uint64_t least, span

    def __init__(self, const int64_t[::1] starts, const int64_t[::1] sizes, extents=None):
        cdef Py_ssize_t number
        self.starts, self.sizes, self.looks_inside = starts, sizes, extents is not None
        self.extents = sizes if extents is None else extents
        self.used = np.full(starts.shape[0], -1, np.int64)
        self.is_met = np.zeros(starts.shape[0], np.uint8)
        self.least = np.min(starts, initial=2**62)
        ends = np.add(starts, extents) if self.looks_inside else starts
        self.span = <uint64_t>np.max(ends, initial=0) - self.least
        self.pages = new_pages()
        self.by_rank = np.zeros(starts.shape[0], np.int32)
        cdef c_bool failed = not hg_set_init(&self.places)
        for number in range(starts.shape[0]):
            if not failed:
                hg_set_add(&self.places, starts[number], &failed)
        if failed:
            no_memory()
        hg_set_seal(&self.places)
        for number in range(starts.shape[0]):
            self.by_rank[hg_set_rank(&self.places, <void *>starts[number])] = number

    def __dealloc__(self):
        hg_pages_free(self.pages)
        hg_set_free(&self.places)
        hg_vector_free(&self.pointers)
        hg_vector_free(&self.waiting)

    def exclude(self, const int64_t[:, ::1] roots):
        self.is_excluding = True
        self.run(roots)
        self.is_excluding = False

    def run(self, const int64_t[:, ::1] roots):
        cdef Py_ssize_t number
        cdef int64_t place, size
        for number in range(roots.shape[0]):
            self.scan(-1 - number, roots[number, 0], roots[number, 1])
        while self.waiting.used:
            self.waiting.used -= WORD
            place = (<int64_t *>(self.waiting.data + self.waiting.used))[0]
            size = self.used[place] if self.is_excluding and self.used[place] >= 0 else self.sizes[place]
            self.scan(place, self.starts[place], self.starts[place] + size)
        return np.frombuffer(as_bytes(&self.pointers), np.int64).reshape(-1, 4), np.asarray(self.used)

    cdef int scan(self, int64_t source, uintptr_t start, uintptr_t end) except -1:
        cdef uintptr_t address = (start + WORD - 1) // WORD * WORD
        # A small block is in a heap, which stays mapped, or else is a whole number of pages.
        cdef bint is_mapped = source >= 0 and end - start < HG_PAGE - HEADER
        is_mapped = is_mapped or (source >= 0 and hg_is_mapped(start, end - start))
        cdef uint64_t word, second, third
        cdef int rank
        while address + WORD <= end:
            word = self.read(address, is_mapped)
            if word % WORD == 0 and word - self.least <= self.span:
                second = self.read(address + WORD, is_mapped) if address + 2 * WORD <= end else 0
                if word == address + 2 * WORD < end and second < SHORT_STRING:
                    address += 2 * WORD + SHORT_STRING
                    continue
                rank = hg_set_rank(&self.places, <void *>word)
                if rank >= 0 and <uint64_t>self.starts[self.by_rank[rank]] == word:
                    third = self.read(address + 2 * WORD, is_mapped) if address + 3 * WORD <= end else 0
                    self.add(source, self.by_rank[rank], address, word, second, third)
                elif self.looks_inside and (rank := self.place_around(word, second)) >= 0:
                    self.add(source, rank, address, self.starts[rank], 0, 0)
            address += WORD
        return 0

    cdef int place_around(self, uint64_t word, uint64_t following) noexcept:
        """The place that a pointer owns although it is not to the start; or -1.

        A mapped block may have been aligned. A hash table of Rust's is known by its control bytes,
        which end the block, and by the mask of its length after the pointer. A library's own
        allocator, such as SQLite's, may put the size of a block before it. And a buffer may be known
        by a header at its end, which starts with a pointer to it.
        """
        cdef int sized = hg_set_rank(&self.places, <void *>(word - WORD))
        if sized >= 0 and self.follows_size(word, self.by_rank[sized]):
            return self.by_rank[sized]
        cdef bint is_table = 3 <= following < 1 << 32 and following & (following + 1) == 0
        cdef int low = 0, high = self.starts.shape[0], middle
        # Libraries' variables lead to too many pointers for each to be looked up.
        if self.is_excluding and not is_table and word % HG_PAGE not in (32, 64, 128):
            return -1
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if <uint64_t>self.starts[middle] <= word else (low, middle)
        cdef uint64_t start = self.starts[low], size = self.extents[low]
        cdef uint64_t slack = PAGE + MAX_SLACK if size >= MIN_MAPPED_CHUNK else MAX_SLACK
        if is_table and start + size - (word + following + 1) <= slack + CONTROL_GROUP:
            return low
        if size <= word - start:
            return -1
        is_mapped = start % HG_PAGE == HEADER and size % HG_PAGE == HG_PAGE - HEADER
        if is_mapped and word - start < 128 and word % HG_PAGE in (32, 64, 128):
            return low
        is_at_end = MIN_BUFFER <= word - start and start + size - word <= MAX_TRAILER
        return low if is_at_end and hg_word(self.pages, word) - start <= WORD else -1

    cdef bint follows_size(self, uint64_t word, int place) noexcept:
        """Whether a pointer is to a block's second word, and the first has the size of the rest."""
        if word != <uint64_t>self.starts[place] + WORD:
            return False
        cdef uint64_t size = self.extents[place], asked = hg_word(self.pages, self.starts[place])
        cdef uint64_t slack = PAGE + MAX_SLACK if size >= MIN_MAPPED_CHUNK else MAX_SLACK
        return WORD <= asked < size <= asked + WORD + slack

    cdef inline uint64_t read(self, uintptr_t address, bint is_mapped) noexcept:
        return hg_mapped_word(address) if is_mapped else hg_word(self.pages, address)

    cdef int add(
        self, int64_t source, int64_t target, uintptr_t pointer, uint64_t start, uint64_t second, uint64_t third
    ) except -1:
        """Record a pointer, which the next two words may show to be a container's."""
        if target == source or <uint64_t>self.starts[target] != start or self.is_met[target] == EXCLUDED:
            return 0
        cdef int64_t size = self.sizes[target]
        cdef int64_t used = self.used_bytes(pointer, start, size, second, third) if size else -1
        cdef int64_t *row
        if not self.is_excluding:
            row = new_row(&self.pointers, 4)
            row[0], row[1], row[2], row[3] = source, target, pointer, used >= 0
        if size:
            self.used[target] = max(self.used[target], used)
            if not self.is_met[target]:
                new_row(&self.waiting, 1)[0] = target
        self.is_met[target] = EXCLUDED if self.is_excluding else MET
        return 0

    cdef int64_t used_bytes(
        self, uintptr_t pointer, uint64_t start, uint64_t size, uint64_t second, uint64_t third
    ) noexcept:
        """How much of a block is in use, if the pointer is a std::vector's or string's; else -1."""
        cdef uint64_t slack = PAGE + MAX_SLACK if size >= MIN_MAPPED_CHUNK else MAX_SLACK
        if SHORT_STRING <= third < size <= third + slack and 0 < second <= third:
            return 0 if size < HG_PAGE - HEADER and ends_text(start + second) else -1
        if not start <= second <= third <= start + size <= third + slack:
            return -1
        # A deque's iterator looks like an empty vector, but goes on with a pointer to its start.
        if second == start and 2 * size > DEQUE_BYTES:
            if hg_word(self.pages, hg_word(self.pages, pointer + 3 * WORD)) == start:
                return size
        return second - start


cdef inline bint ends_text(uintptr_t end) noexcept:
    return mapped_byte(end - 1) >= 10 and not mapped_byte(end)


cdef inline uint8_t mapped_byte(uintptr_t address) noexcept:
    return hg_mapped_word(address - address % WORD) >> 8 * (address % WORD) & 255


def sole_owners(const int[::1] indptr, const int[::1] indices, const uint8_t[::1] is_owner):
    result = np.full(is_owner.shape[0], NO_OWNER, np.int32)
    cdef int[::1] owners = result
    cdef int[::1] waiting = np.empty(2 * is_owner.shape[0], np.int32)  # each changes at most twice
    cdef Py_ssize_t count = 0
    cdef int node, edge, target
    for node in range(is_owner.shape[0]):
        if is_owner[node]:
            owners[node] = waiting[count] = node
            count += 1
    while count:
        count -= 1
        node = waiting[count]
        for edge in range(indptr[node], indptr[node + 1]):
            target = indices[edge]
            if not is_owner[target] and owners[target] != owners[node] and owners[target] != SEVERAL:
                owners[target] = owners[node] if owners[target] == NO_OWNER else SEVERAL
                waiting[count] = target
                count += 1
    return result


cdef enum:
    NO_OWNER = -1
    SEVERAL = -2
