"""Reads this process's memory by address. _memory.pyi documents the functions."""

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint64_t, uintptr_t

from heapgraph.system._buffers cimport (
    HgMap, HgVector, as_bytes, empty_map, empty_vector, hg_map_free, hg_map_get, hg_vector_free,
    new_row, no_memory, put,
)
from heapgraph.system._peek cimport (
    WORD, HgPages, hg_gather, hg_is_mapped, hg_mapped_word, hg_pages_free, hg_peek, hg_word, new_pages,
)

import numpy as np


cdef extern from "pages.c":
    bint hg_resident_runs(uintptr_t start, uintptr_t end, HgVector *runs)
    bint hg_fill_holes(uintptr_t start, uintptr_t end, HgVector *holes)


cdef object take_pairs(HgVector *vector, bint is_whole):
    """Free a vector, and return its contents as a matrix with two columns."""
    try:
        if not is_whole:
            no_memory()
        return np.frombuffer(as_bytes(vector), np.int64).reshape(-1, 2)
    finally:
        hg_vector_free(vector)


def peek(uintptr_t address, int count):
    cdef uintptr_t words[256]
    cdef volatile uintptr_t *wiped = words
    cdef int at
    if not 0 < count <= 256 or not hg_peek(address, words, count * sizeof(uintptr_t)):
        return []
    found = [words[at] for at in range(count)]
    for at in range(count):  # a census would take a copy on the stack for a live object
        wiped[at] = 0
    return found


def object_at(uintptr_t address):
    return <object><PyObject *>address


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


def find_words(const int64_t[:, ::1] ranges, const int64_t[::1] wanted):
    cdef HgVector found = empty_vector()
    cdef HgMap is_wanted = empty_map()
    cdef uint8_t[::1] may_be_wanted = np.zeros(1 << 16, np.uint8)  # by some bits of the word
    cdef uint64_t lowest = <uint64_t>-1, highest = 0, word
    cdef uintptr_t address, end
    cdef Py_ssize_t number
    cdef int64_t *row
    try:
        for number in range(wanted.shape[0]):
            word = wanted[number]
            put(&is_wanted, word, 1)
            may_be_wanted[word >> 3 & 0xFFFF] = True
            lowest, highest = min(lowest, word), max(highest, word)
        for number in range(ranges.shape[0] if wanted.shape[0] else 0):
            address, end = (ranges[number, 0] + WORD - 1) // WORD * WORD, ranges[number, 1]
            if address >= end or not hg_is_mapped(address, end - address):
                continue
            while address + WORD <= end:
                word = hg_mapped_word(address)
                if word - lowest <= highest - lowest and may_be_wanted[word >> 3 & 0xFFFF]:
                    if hg_map_get(&is_wanted, word):
                        row = new_row(&found, 2)
                        row[0], row[1] = address, word
                address += WORD
        return take_pairs(&found, True)
    finally:
        hg_map_free(&is_wanted)
        hg_vector_free(&found)


def resident_runs(const int64_t[:, :] ranges):
    cdef HgVector runs = empty_vector()
    cdef bint has_room = True
    cdef Py_ssize_t at
    for at in range(ranges.shape[0]):
        has_room = has_room and hg_resident_runs(ranges[at, 0], ranges[at, 1], &runs)
    return take_pairs(&runs, has_room)


def fill_holes(uintptr_t start, uintptr_t end):
    cdef HgVector holes = empty_vector()
    return take_pairs(&holes, hg_fill_holes(start, end, &holes))


def gather(addresses, int words):
    cdef const int64_t[::1] places = np.ascontiguousarray(addresses, np.int64)
    result = np.empty((places.shape[0], words), np.int64)
    cdef int64_t[:, ::1] rows = result
    if places.shape[0]:
        hg_gather(&places[0], places.shape[0], words * WORD, <char *>&rows[0, 0])
    return result


include "_dlpack.pxi"
