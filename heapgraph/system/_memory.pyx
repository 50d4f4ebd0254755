"""Passes over raw memory. _scan.pyi documents them."""

from libc.stdint cimport int64_t, uint8_t, uint64_t, uintptr_t

from heapgraph.capture._memory cimport (
    HG_PAGE, HgMap, HgPages, HgVector, contents, empty_map, empty_vector, hg_byte, hg_is_mapped,
    hg_map_free, hg_map_get, hg_mapped_word, hg_pages_free, hg_vector_free, hg_word, new_pages,
    new_row, no_memory, put,
)

import mmap

import numpy as np


cdef extern from "host.h":
    uint64_t hg_mapped_chunk_bytes(uint64_t first, uint64_t second, uint64_t page)

cdef enum:
    WORD = 8

cdef uint64_t PAGE = mmap.PAGESIZE


cdef object as_table(const HgVector *table, int width):
    return np.frombuffer(contents(table), np.int64).reshape(-1, width)


def words_at(const int64_t[:] addresses):
    result = np.empty(addresses.shape[0], np.int64)
    cdef int64_t[::1] words = result
    cdef Py_ssize_t at
    cdef HgPages *pages = new_pages()
    for at in range(addresses.shape[0]):
        words[at] = hg_word(pages, addresses[at])
    hg_pages_free(pages)
    return result


def fields_at(const int64_t[:] addresses):
    result = np.empty(addresses.shape[0], np.int64)
    cdef int64_t[::1] words = result
    cdef Py_ssize_t at
    for at in range(addresses.shape[0]):
        words[at] = hg_mapped_word(addresses[at])
    return result


def number_pairs(const int64_t[:] firsts, const int64_t[:] seconds):
    cdef HgMap seen = empty_map()
    cdef HgVector examples = empty_vector()
    result = np.empty(firsts.shape[0], np.int64)
    cdef int64_t[::1] numbers = result
    cdef Py_ssize_t at
    cdef uint64_t key
    try:
        for at in range(firsts.shape[0]):
            key = <uint64_t>firsts[at] * 0xD6E8FEB86659FD93ULL + <uint64_t>seconds[at]
            if not hg_map_get(&seen, key):
                new_row(&examples, 1)[0] = at
                put(&seen, key, examples.used // WORD)
            numbers[at] = hg_map_get(&seen, key) - 1
        return as_table(&examples, 1).reshape(-1), result
    finally:
        hg_map_free(&seen)
        hg_vector_free(&examples)


def find_words(const int64_t[:, ::1] ranges, const int64_t[::1] wanted):
    cdef HgVector found = empty_vector()
    cdef HgMap is_wanted = empty_map()
    cdef uint8_t[::1] may_be_wanted = np.zeros(1 << 16, np.uint8)  # by some bits of the word
    cdef uint64_t least = <uint64_t>-1, most = 0, word
    cdef uintptr_t address, end
    cdef Py_ssize_t number
    cdef int64_t *row
    try:
        for number in range(wanted.shape[0]):
            word = wanted[number]
            put(&is_wanted, word, 1)
            may_be_wanted[word >> 3 & 0xFFFF] = True
            least, most = min(least, word), max(most, word)
        for number in range(ranges.shape[0] if wanted.shape[0] else 0):
            address, end = (ranges[number, 0] + WORD - 1) // WORD * WORD, ranges[number, 1]
            if address >= end or not hg_is_mapped(address, end - address):
                continue
            while address + WORD <= end:
                word = hg_mapped_word(address)
                if word - least <= most - least and may_be_wanted[word >> 3 & 0xFFFF]:
                    if hg_map_get(&is_wanted, word):
                        row = new_row(&found, 2)
                        row[0], row[1] = address, word
                address += WORD
        return as_table(&found, 2)
    finally:
        hg_map_free(&is_wanted)
        hg_vector_free(&found)


include "_malloc.pxi"
include "_pointers.pxi"
