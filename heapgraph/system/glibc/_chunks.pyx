"""Walks the chunks of glibc's malloc. _chunks.pyi documents the functions.

A chunk starts 16 bytes before its block, with the size of the chunk before it and its own size.
The low bits of that are flags. A free chunk of the thread caches or fast bins looks used.
"""

from libc.stdint cimport int64_t, uint64_t, uintptr_t

from heapgraph.system._buffers cimport HgVector, as_bytes, empty_vector, hg_vector_free, new_row, no_memory
from heapgraph.system._peek cimport (
    WORD, HgPages, hg_byte, hg_gather, hg_is_mapped, hg_mapped_word, hg_pages_free, hg_peek, hg_word,
    new_pages,
)

import mmap

import numpy as np


cdef extern from "malloc_state.c":
    ctypedef struct HgMallocTotals:
        int64_t allocated, free, releasable, mapped
    int hg_identify_malloc()
    bint hg_malloc_totals(HgMallocTotals *totals)
    void *hg_mapped_vector_extend(HgVector *vector, size_t nbytes)
    void hg_mapped_vector_free(HgVector *vector)
    uint64_t hg_mapped_chunk_bytes(uint64_t first, uint64_t second, uint64_t page)

MALLOC = ("", "glibc", "jemalloc", "tcmalloc")[hg_identify_malloc()]
cdef uint64_t PAGE = mmap.PAGESIZE

cdef enum:
    PREVIOUS_IN_USE = 1
    IS_MAPPED = 2
    FLAGS = 7
    HEADER = 16
    MIN_CHUNK = 32
    FAST_BIN_COUNT = 10
    CACHE_BINS = 64  # of a thread's cache, which has their counts and then their first blocks
    SURE_CHAIN = 64  # chunks in a row, which data does not have by chance
    CACHED_ROOM = 1 << 20  # bytes
    MIN_MAPPED = 1 << 14  # bytes; smaller sizes are too common in data
    MAX_AT_ONCE = 256
    MAX_CHUNKS = 1 << 22


cdef object as_table(const HgVector *table, int width):
    return np.frombuffer(as_bytes(table), np.int64).reshape(-1, width)


cdef inline uint64_t chunk_size(uintptr_t chunk) noexcept:
    return hg_mapped_word(chunk + WORD) & ~<uint64_t>FLAGS


cdef bint has_size(HgPages *pages, uintptr_t chunk, uint64_t size) noexcept:
    return chunk and chunk % 16 == 0 and hg_word(pages, chunk + WORD) & ~<uint64_t>FLAGS == size


cdef inline uintptr_t unmasked(uint64_t link, uintptr_t block) noexcept:
    """What a free block's link stands for from glibc 2.32 on."""
    return link ^ (block >> 12)


def fast_blocks(uintptr_t bins):
    cdef HgVector found = empty_vector()
    cdef HgPages *pages = new_pages()
    cdef uintptr_t chunk, link, landmark
    cdef uint64_t size, steps
    cdef int number
    try:
        for number in range(FAST_BIN_COUNT):
            chunk = hg_word(pages, bins + number * WORD)
            size, landmark, steps = MIN_CHUNK + 16 * number, 0, 0
            while chunk != landmark and has_size(pages, chunk, size):
                new_row(&found, 1)[0] = chunk + HEADER
                steps += 1
                if not steps & (steps - 1):  # a double free makes the list a loop
                    landmark = chunk
                link = hg_word(pages, chunk + HEADER)
                chunk = unmasked(link, chunk + HEADER)
                if not has_size(pages, chunk, size):
                    chunk = link
        return as_table(&found, 1).reshape(-1)
    finally:
        hg_pages_free(pages)
        hg_vector_free(&found)


cdef int add_cache_bin(HgPages *pages, uintptr_t block, uint64_t count, uint64_t size, HgVector *found) except -1:
    """Add the blocks of a list if it has `count`, all of this size. Returns whether it has."""
    cdef size_t before = found.used
    cdef uint64_t link
    while count and has_size(pages, block - HEADER, size):
        new_row(found, 1)[0] = block
        link, count = hg_word(pages, block), count - 1
        block = unmasked(link, block)
        if block and not has_size(pages, block - HEADER, size):
            block = link
    if count or block:
        found.used = before
    return not (count or block)


cdef int add_cache(HgPages *pages, uintptr_t cache, uint64_t count_bytes, HgVector *found) except -1:
    """Add the blocks of a thread's cache, if this is one. Its thread may have been changing a bin."""
    cdef size_t before = found.used
    cdef uint64_t count, block
    cdef int number, right = 0, wrong = 0
    for number in range(CACHE_BINS):
        count = hg_byte(pages, cache + number * count_bytes)
        if count_bytes == 2:
            count |= <uint64_t>hg_byte(pages, cache + number * 2 + 1) << 8
        block = hg_word(pages, cache + CACHE_BINS * count_bytes + number * WORD)
        if not count and not block:
            continue
        if add_cache_bin(pages, block, count, MIN_CHUNK + 16 * number, found):
            right += 1
        else:
            wrong += 1
        if wrong > 1:
            break
    if wrong > 1 or wrong >= right:
        found.used = before
    return 0


def cached_blocks(const int64_t[:, ::1] blocks):
    cdef HgVector found = empty_vector()
    cdef HgPages *pages = new_pages()
    cdef Py_ssize_t number
    cdef int64_t count_bytes
    try:
        new_row(&found, CACHED_ROOM // WORD)  # growing in small steps would change this thread's cache
        found.used = 0
        for number in range(blocks.shape[0]):
            for count_bytes in range(1, 3):  # a count has two bytes from glibc 2.30
                # malloc hands out 16 bytes more where the rest would be too small for a chunk.
                if blocks[number, 1] - CACHE_BINS * (count_bytes + WORD) in (WORD, WORD + 16):
                    add_cache(pages, blocks[number, 0], count_bytes, &found)
        return as_table(&found, 1).reshape(-1)
    finally:
        hg_pages_free(pages)
        hg_vector_free(&found)


cdef inline bint ends_heap(uintptr_t chunk, uint64_t size, uintptr_t end) noexcept:
    """A heap ends in its free top, or in fence posts that are smaller than any chunk."""
    return chunk + size == end or (size < MIN_CHUNK and end - chunk <= 4 * HEADER)


cdef inline bint is_followed(uintptr_t chunk, uint64_t size, uintptr_t end) noexcept:
    """Whether a size is a chunk's, and leaves room for the header of another."""
    return size >= MIN_CHUNK and size % 16 == 0 and size <= end - chunk - HEADER


def walk_chunks(uintptr_t first, uint64_t cache_key, int64_t[:, ::1] found, uintptr_t end):
    cdef uintptr_t chunk = first
    cdef uint64_t size
    cdef Py_ssize_t count = 0
    while count < found.shape[0]:
        size = chunk_size(chunk)
        if ends_heap(chunk, size, end):
            return count, 0
        if not is_followed(chunk, size, end):
            break
        # A header of zeros is one that the fork has left out. It says nothing of this chunk.
        if hg_mapped_word(chunk + size + WORD) & PREVIOUS_IN_USE or not hg_mapped_word(chunk + size + WORD):
            if not cache_key or hg_mapped_word(chunk + HEADER + WORD) != cache_key:
                found[count, 0], found[count, 1] = chunk + HEADER, size - WORD
                count += 1
        chunk += size
    return count, chunk


def next_chain(uintptr_t start, uintptr_t end):
    cdef uintptr_t chunk
    cdef uint64_t size
    cdef int _steps
    while start + MIN_CHUNK <= end:
        chunk = start
        for _steps in range(SURE_CHAIN):
            size = chunk_size(chunk)
            if size and ends_heap(chunk, size, end):
                return start
            if not is_followed(chunk, size, end) or hg_mapped_word(chunk + WORD) & IS_MAPPED:
                break
            if not hg_mapped_word(chunk + size + WORD) & PREVIOUS_IN_USE and hg_mapped_word(chunk + size) != size:
                break
            chunk += size
        else:
            return start
        start += 16
    return 0


cdef uintptr_t end_of_piece(HgPages *pages, uintptr_t chunk, uintptr_t top_field) noexcept:
    """Where the chunks of the main arena that start here end; 0 if none do."""
    cdef uintptr_t top = hg_word(pages, top_field)
    cdef uint64_t word, size
    while True:
        word = hg_word(pages, chunk + WORD)
        size = word & ~<uint64_t>FLAGS
        if word & (FLAGS - PREVIOUS_IN_USE) or not size or size % 16 or size >> 47:
            return 0
        if chunk == top:
            return chunk + size
        if size == HEADER and (chunk + size) % PAGE == 0:  # the last fence post
            return chunk + size if has_size(pages, chunk - HEADER, HEADER) else 0
        chunk += size


def arena_pieces(const int64_t[:, :] ranges, uintptr_t top_field, int64_t wanted):
    cdef HgVector found = empty_vector()
    cdef HgPages *pages = new_pages()
    cdef uintptr_t page = 0, end
    cdef uint64_t first, second, mapped
    cdef Py_ssize_t number
    cdef int64_t *row
    try:
        for number in range(ranges.shape[0]):
            page = max(page, <uintptr_t>(ranges[number, 0] + PAGE - 1) // PAGE * PAGE)
            while page < <uintptr_t>ranges[number, 1] and wanted > 0:
                first, second = hg_word(pages, page), hg_word(pages, page + WORD)
                end = end_of_piece(pages, page, top_field) if not first and second & PREVIOUS_IN_USE else 0
                if end:
                    row = new_row(&found, 2)
                    row[0], row[1] = page, end
                    page, wanted = end, wanted - (end - page)
                else:
                    mapped = hg_mapped_chunk_bytes(first, second, PAGE)
                    page += mapped if 0 < mapped <= ranges[number, 1] - page else PAGE
        return as_table(&found, 2)
    finally:
        hg_pages_free(pages)
        hg_vector_free(&found)


def mapped_chunks(const int64_t[:, ::1] ranges):
    cdef HgVector found = empty_vector()
    cdef uintptr_t page = 0
    cdef uint64_t size
    cdef Py_ssize_t number
    cdef int64_t *row
    try:
        for number in range(ranges.shape[0]):
            if not hg_is_mapped(ranges[number, 0], ranges[number, 1] - ranges[number, 0]):
                continue
            page = max(page, <uintptr_t>(ranges[number, 0] + PAGE - 1) // PAGE * PAGE)
            while page < <uintptr_t>ranges[number, 1]:
                size = hg_mapped_chunk_bytes(hg_mapped_word(page), hg_mapped_word(page + WORD), PAGE)
                if size and not size >> 47 and hg_is_mapped(page, size):
                    row = new_row(&found, 2)
                    row[0], row[1] = page + HEADER, size - HEADER
                    page += size
                else:
                    page += PAGE
        return as_table(&found, 2)
    finally:
        hg_vector_free(&found)


def malloc_totals():
    cdef HgMallocTotals totals
    return totals if hg_malloc_totals(&totals) else None


def arena_sizes(uintptr_t top_field, uintptr_t size_field):
    cdef uint64_t top = 0, size = 0, total = 0
    if not (hg_peek(top_field, &top, WORD) and hg_peek(top + WORD, &size, WORD) and hg_peek(size_field, &total, WORD)):
        return 0, 0, 0
    if (top | size | total) >> 56:  # another thread is moving the top
        return 0, 0, 0
    return top, top + (size & ~<uint64_t>7), total


def free_chunks(const int64_t[:] bins):
    cdef HgVector found = empty_vector()
    cdef uint64_t chunk[4]  # the size of the one before, its own, and the next and the previous
    cdef uint64_t address, previous
    cdef int64_t *row
    cdef Py_ssize_t at
    try:
        for at in range(bins.shape[0]):
            previous = bins[at]
            address = chunk[2] if hg_peek(previous, chunk, sizeof(chunk)) else previous
            while address != <uint64_t>bins[at] and found.used < MAX_CHUNKS * 2 * WORD:
                if not hg_peek(address, chunk, sizeof(chunk)) or chunk[3] != previous or chunk[1] >> 47:
                    break  # another thread has changed the list
                # A call of malloc could move a chunk to a bin that has been read already.
                row = <int64_t *>hg_mapped_vector_extend(&found, 2 * WORD)
                if row == NULL:
                    no_memory()
                row[0], row[1] = address, address + (chunk[1] & ~<uint64_t>7)
                previous, address = address, chunk[2]
        return as_table(&found, 2)
    finally:
        hg_mapped_vector_free(&found)


def mapped_blocks(const int64_t[:, :] runs, const int64_t[:] limits, uint64_t largest, int64_t max_misses):
    cdef HgVector found = empty_vector()
    cdef int64_t pages[MAX_AT_ONCE]
    cdef uint64_t headers[2 * MAX_AT_ONCE]
    cdef uint64_t size
    cdef int64_t page = 0, in_a_row, count, at
    cdef int64_t *row
    cdef Py_ssize_t run
    try:
        for run in range(runs.shape[0]):
            page, in_a_row = max(page, runs[run, 0]), 0
            while page < runs[run, 1] and in_a_row < max_misses:
                count = min(in_a_row + 1, MAX_AT_ONCE, <int64_t>((runs[run, 1] - page + PAGE - 1) // PAGE))
                for at in range(count):
                    pages[at] = page + at * PAGE
                hg_gather(pages, count, 2 * WORD, <char *>headers)
                for at in range(count):
                    size = hg_mapped_chunk_bytes(headers[2 * at], headers[2 * at + 1], PAGE)
                    if MIN_MAPPED <= size <= min(largest, <uint64_t>(limits[run] - page)):
                        row = new_row(&found, 2)
                        row[0], row[1] = page, page + size
                        page, in_a_row = page + size, 0
                        break
                    page, in_a_row = page + PAGE, in_a_row + 1
        return as_table(&found, 2)
    finally:
        hg_vector_free(&found)
