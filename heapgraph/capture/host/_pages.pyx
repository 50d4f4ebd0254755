"""Asks the kernel and malloc about this process's pages. _pages.pyi documents the functions."""

from libc.stdint cimport int64_t, uint64_t, uintptr_t

from heapgraph.capture._memory cimport (
    HgVector, contents, empty_vector, hg_peek, hg_vector_free, new_row, no_memory,
)

import mmap

import numpy as np


cdef extern from "host.c":
    ctypedef struct HgMallocTotals:
        int64_t allocated, free, releasable, mapped
    int hg_identify_malloc()
    bint hg_malloc_totals(HgMallocTotals *totals)
    bint hg_read_children(long pid, HgVector *text)
    bint hg_resident_runs(uintptr_t start, uintptr_t end, HgVector *runs)
    bint hg_fill_holes(uintptr_t start, uintptr_t end, HgVector *holes)
    void *hg_mapped_vector_extend(HgVector *vector, size_t nbytes)
    void hg_mapped_vector_free(HgVector *vector)
    uint64_t hg_mapped_chunk_bytes(uint64_t first, uint64_t second, uint64_t page)

cdef extern from "peek.h":
    void hg_gather(const int64_t *addresses, size_t count, size_t nbytes, char *into)

cdef enum:
    WORD = 8
    LEAST_MAPPED = 1 << 14  # smaller sizes are too common in data
    MOST_AT_ONCE = 256
    MOST_CHUNKS = 1 << 22

MALLOC = ("", "glibc", "jemalloc", "tcmalloc")[hg_identify_malloc()]
cdef int64_t PAGE = mmap.PAGESIZE


cdef object taken(HgVector *vector, bint is_whole):
    try:
        return contents(vector) if is_whole else no_memory()
    finally:
        hg_vector_free(vector)


cdef object ranges_in(bytes rows):
    return np.frombuffer(rows, np.int64).reshape(-1, 2)


def malloc_totals():
    cdef HgMallocTotals totals
    return totals if hg_malloc_totals(&totals) else None


def children_of(long pid):
    cdef HgVector text = empty_vector()
    return [int(child) for child in taken(&text, hg_read_children(pid, &text)).split()]


def resident_runs(const int64_t[:, :] ranges):
    cdef HgVector runs = empty_vector()
    cdef bint has_room = True
    cdef Py_ssize_t at
    for at in range(ranges.shape[0]):
        has_room = has_room and hg_resident_runs(ranges[at, 0], ranges[at, 1], &runs)
    return ranges_in(taken(&runs, has_room))


def fill_holes(uintptr_t start, uintptr_t end):
    cdef HgVector holes = empty_vector()
    return ranges_in(taken(&holes, hg_fill_holes(start, end, &holes)))


def arena_sizes(uintptr_t top_field, uintptr_t size_field):
    cdef uint64_t top = 0, size = 0, total = 0
    if not (hg_peek(top_field, &top, WORD) and hg_peek(top + WORD, &size, WORD) and hg_peek(size_field, &total, WORD)):
        return 0, 0, 0
    if (top | size | total) >> 56:  # another thread is moving the top
        return 0, 0, 0
    return top, top + (size & ~<uint64_t>7), total


def gather(addresses, int words):
    cdef const int64_t[::1] places = np.ascontiguousarray(addresses, np.int64)
    result = np.empty((places.shape[0], words), np.int64)
    cdef int64_t[:, ::1] rows = result
    if places.shape[0]:
        hg_gather(&places[0], places.shape[0], words * WORD, <char *>&rows[0, 0])
    return result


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
            while address != <uint64_t>bins[at] and found.used < MOST_CHUNKS * 2 * WORD:
                if not hg_peek(address, chunk, sizeof(chunk)) or chunk[3] != previous or chunk[1] >> 47:
                    break  # another thread has changed the list
                # A call of malloc could move a chunk to a bin that has been read already.
                row = <int64_t *>hg_mapped_vector_extend(&found, 2 * WORD)
                if row == NULL:
                    no_memory()
                row[0], row[1] = address, address + (chunk[1] & ~<uint64_t>7)
                previous, address = address, chunk[2]
        return ranges_in(contents(&found))
    finally:
        hg_mapped_vector_free(&found)


def mapped_blocks(const int64_t[:, :] runs, const int64_t[:] limits, uint64_t largest, int64_t most_misses):
    cdef HgVector found = empty_vector()
    cdef int64_t pages[MOST_AT_ONCE]
    cdef uint64_t headers[2 * MOST_AT_ONCE]
    cdef uint64_t size
    cdef int64_t page = 0, in_a_row, count, at
    cdef int64_t *row
    cdef Py_ssize_t run
    try:
        for run in range(runs.shape[0]):
            page, in_a_row = max(page, runs[run, 0]), 0
            while page < runs[run, 1] and in_a_row < most_misses:
                count = min(in_a_row + 1, MOST_AT_ONCE, (runs[run, 1] - page + PAGE - 1) // PAGE)
                for at in range(count):
                    pages[at] = page + at * PAGE
                hg_gather(pages, count, 2 * WORD, <char *>headers)
                for at in range(count):
                    size = hg_mapped_chunk_bytes(headers[2 * at], headers[2 * at + 1], PAGE)
                    if LEAST_MAPPED <= size <= min(largest, <uint64_t>(limits[run] - page)):
                        row = new_row(&found, 2)
                        row[0], row[1] = page, page + size
                        page, in_a_row = page + size, 0
                        break
                    page, in_a_row = page + PAGE, in_a_row + 1
        return ranges_in(contents(&found))
    finally:
        hg_vector_free(&found)
