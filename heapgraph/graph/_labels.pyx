"""Kernels that carry values down a tree, and that read or rewrite the tables of a graph."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memmove

from heapgraph.graph.schema import KIND_BITS, KIND_MASK

cdef enum:
    LOOK_BACK = 24  # steps searched for a repetition
    MAX_NAMES = 64  # of one owner, that count for its layout
    _ANY_ENTRY = 2  # even, which no hash of a text is

ANY_ENTRY = np.uint64(_ANY_ENTRY)

cdef uint64_t FNV_OFFSET = 0xCBF29CE484222325ULL, FNV_PRIME = 0x100000001B3ULL
cdef uint64_t GOLDEN_RATIO = 0x9E3779B97F4A7C15ULL


def text_features(const uint8_t[::1] text, const int64_t[::1] ends, const int32_t[::1] ids):
    hashes = np.empty(ids.shape[0], np.uint64)
    words, numbers = np.empty(ids.shape[0], np.uint8), np.empty(ids.shape[0], np.uint8)
    cdef uint64_t[::1] hash_of = hashes
    cdef uint8_t[::1] is_word = words, is_number = numbers
    cdef int64_t at, offset, letters, digits, length
    cdef uint64_t value
    cdef uint8_t byte
    with nogil:
        for at in range(ids.shape[0]):
            value, letters, digits = FNV_OFFSET, 0, 0
            length = ends[ids[at] + 1] - ends[ids[at]]
            for offset in range(ends[ids[at]], ends[ids[at] + 1]):
                byte = text[offset]
                value = (value ^ byte) * FNV_PRIME
                letters += c'a' <= (byte | 32) <= c'z' or byte == c'_'
                digits += c'0' <= byte <= c'9'
            hash_of[at] = value | 1
            is_word[at], is_number[at] = 0 < length == letters, 0 < length == digits
    return hashes, words.view(bool), numbers.view(bool)


def layouts(const int32_t[::1] indptr, const uint32_t[::1] names, const int32_t[::1] nodes,
            uint64_t kinds):
    cdef uint32_t kind_mask = KIND_MASK, kind_bits = KIND_BITS
    result = np.zeros(nodes.shape[0], np.uint64)
    cdef uint64_t[::1] layout = result
    cdef int64_t at, edge, start
    cdef uint64_t value
    with nogil:
        for at in range(nodes.shape[0]):
            if at and nodes[at] == nodes[at - 1]:
                layout[at] = layout[at - 1]
                continue
            start = indptr[nodes[at]]
            for edge in range(start, min(<int64_t>indptr[nodes[at] + 1], start + MAX_NAMES)):
                if kinds >> (names[edge] & kind_mask) & 1:
                    value = (FNV_OFFSET ^ (names[edge] >> kind_bits)) * FNV_PRIME
                    layout[at] += (value ^ (value >> 29)) * FNV_PRIME
    return result


cdef inline int32_t _step_to_replace(const uint64_t *tokens, const uint64_t *owners,
                                     const int32_t *before, int32_t last,
                                     int32_t at) noexcept nogil:
    """The kept step, from `last` back, that the step `at` repeats; or -1."""
    cdef int32_t same_owner = -1, same_name = -1, names = 0, _
    if tokens[at] == _ANY_ENTRY:
        if last >= 0 and tokens[last] == _ANY_ENTRY:
            return last
        if not owners[at]:
            return -1
    for _ in range(LOOK_BACK):
        if last < 0:
            break
        if owners[at] and owners[last] == owners[at]:
            if same_owner >= 0:
                return same_owner
            same_owner = last
        if tokens[last] == tokens[at] != _ANY_ENTRY:
            names += 1
            if names == 1:
                same_name = last
        last = before[last]
    return same_name if names >= 3 else -1


def path_fingerprints(const int32_t[::1] parents, const uint64_t[::1] tokens, const uint64_t[::1] owners):
    hashes = np.zeros(parents.shape[0], np.uint64)
    cdef uint64_t[::1] hash_of = hashes
    # `last` is the newest step that a position's path has kept; `before` links the kept steps up.
    cdef int32_t[::1] last = np.empty(parents.shape[0], np.int32)
    cdef int32_t[::1] before = np.empty(parents.shape[0], np.int32)
    cdef int32_t at, previous, repeated
    cdef uint64_t value
    with nogil:
        for at in range(parents.shape[0]):
            previous = last[parents[at]] if parents[at] >= 0 else -1
            if not tokens[at]:
                last[at] = previous
                hash_of[at] = hash_of[previous] if previous >= 0 else 0
                continue
            repeated = _step_to_replace(&tokens[0], &owners[0], &before[0], previous, at)
            if repeated >= 0:
                previous = before[repeated]
            value = ((hash_of[previous] if previous >= 0 else FNV_OFFSET) ^ tokens[at]) * FNV_PRIME
            hash_of[at], last[at], before[at] = value ^ (value >> 29), at, previous
    return hashes


def marked_ancestors(const int32_t[::1] parents, marked, bint outermost):
    cdef const uint8_t[::1] is_marked = marked.view(np.uint8)
    result = np.empty(parents.shape[0], np.int32)
    cdef int32_t[::1] found = result
    cdef int32_t at, above
    with nogil:
        for at in range(parents.shape[0]):
            above = found[parents[at]] if parents[at] >= 0 else -1
            found[at] = at if is_marked[at] and not (outermost and above >= 0) else above
    return result


def subtree_sums(const int32_t[::1] parents, weights):
    result = np.array(weights, np.int64)
    cdef int64_t[::1] sums = result
    cdef Py_ssize_t at
    with nogil:
        for at in range(parents.shape[0] - 1, -1, -1):
            if parents[at] >= 0:
                sums[parents[at]] += sums[at]
    return result


def trace(const int32_t[::1] parents, int32_t position):
    cdef int32_t at = position, count = 0
    while at >= 0:
        count += 1
        at = parents[at]
    result = np.empty(count, np.int32)
    cdef int32_t[::1] positions = result
    for at in range(count):
        positions[at] = position
        position = parents[position]
    return result


def insert_edges(int32_t[::1] indptr, int32_t[::1] indices, uint32_t[::1] names,
                 const int32_t[::1] sources, const int32_t[::1] targets,
                 const uint32_t[::1] new_names):
    cdef int64_t left = sources.shape[0], end = indices.shape[0] - left, start
    cdef int32_t upper = <int32_t>indptr.shape[0] - 1, source, node
    with nogil:
        while left:
            source = sources[left - 1]
            start = indptr[source + 1]
            if start < end:
                memmove(&indices[start + left], &indices[start], (end - start) * sizeof(int32_t))
                memmove(&names[start + left], &names[start], (end - start) * sizeof(uint32_t))
            for node in range(source + 1, upper + 1):
                indptr[node] += <int32_t>left
            while left and sources[left - 1] == source:
                left -= 1
                indices[start + left], names[start + left] = targets[left], new_names[left]
            end, upper = start, source


def find_addresses(const int64_t[::1] runs, const uint16_t[::1] lows, const uint64_t[::1] wanted):
    result = np.full(wanted.shape[0], -1, np.int32)
    cdef int32_t[::1] found = result
    cdef int64_t at, start, end, middle, count = runs.shape[0] // 2
    for at in range(wanted.shape[0]):
        start, end = 0, count
        while start < end:
            middle = (start + end) // 2
            if <uint64_t>runs[2 * middle] < wanted[at] >> 16:
                start = middle + 1
            else:
                end = middle
        if start == count or <uint64_t>runs[2 * start] != wanted[at] >> 16:
            continue
        start, end = runs[2 * start + 1], runs[2 * start + 3] if start + 1 < count else lows.shape[0]
        while start < end and found[at] < 0:
            middle = (start + end) // 2
            if lows[middle] == <uint16_t>wanted[at]:
                found[at] = <int32_t>middle
            elif lows[middle] < <uint16_t>wanted[at]:
                start = middle + 1
            else:
                end = middle
    return result


def select(const int32_t[::1] values, wanted):
    cdef const uint8_t[::1] is_wanted = wanted.view(np.uint8)
    cdef int32_t at, count = 0
    result = np.empty(values.shape[0] + 1, np.int32)  # untouched pages cost nothing
    cdef int32_t[::1] found = result
    with nogil:
        for at in range(values.shape[0]):
            if is_wanted[values[at]]:
                found[count] = at
                count += 1
    return result[:count].copy()


def total_weight(const int32_t[::1] values, const int64_t[::1] weights):
    cdef int64_t at, total = 0
    with nogil:
        for at in range(values.shape[0]):
            total += weights[values[at]]
    return total



def add_weights(int64_t[::1] totals, const int32_t[::1] places, const int32_t[::1] values,
                const int64_t[::1] weights):
    cdef int64_t at
    with nogil:
        for at in range(values.shape[0]):
            totals[places[at]] += weights[values[at]]


def number_pairs(const int64_t[:] firsts, const int64_t[:] seconds):
    cdef int64_t at, count = 0
    cdef uint64_t slot, mask = (2 << int(firsts.shape[0]).bit_length()) - 1
    numbers, examples = np.empty(firsts.shape[0], np.int64), np.empty(firsts.shape[0], np.int64)
    cdef int64_t[::1] number_of = numbers, example_of = examples
    cdef int32_t[::1] table = np.zeros(mask + 1, np.int32)  # one more than a pair's number, or 0
    for at in range(firsts.shape[0]):
        slot = (<uint64_t>firsts[at] * FNV_PRIME + <uint64_t>seconds[at]) * GOLDEN_RATIO >> 32 & mask
        while table[slot] and (
            firsts[example_of[table[slot] - 1]] != firsts[at]
            or seconds[example_of[table[slot] - 1]] != seconds[at]
        ):
            slot = slot + 1 & mask
        if not table[slot]:
            example_of[count] = at
            count += 1
            table[slot] = count
        number_of[at] = table[slot] - 1
    return examples[:count], numbers


cdef inline uint64_t text_slot(const uint8_t *text, int64_t length) noexcept nogil:
    """Hashes a word at a time. The last word overlaps the one before it."""
    cdef uint64_t value = length, word = 0
    cdef int64_t at = 0
    if length < 8:
        for at in range(length):
            value = value << 8 | text[at]
        return value * GOLDEN_RATIO >> 32
    while at < length:
        memcpy(&word, text + min(at, length - 8), 8)
        value, at = (value ^ value >> 32 ^ word) * GOLDEN_RATIO, at + 8
    return value >> 32


def find_texts(const uint8_t[::1] text, const int64_t[::1] ends, const uint8_t[::1] wanted, const int64_t[::1] wanted_ends):
    cdef int64_t count = wanted_ends.shape[0] - 1, at, other, length, longest = 0
    cdef uint64_t slot, mask = (4 << int(count).bit_length()) - 1
    found = np.zeros(count, np.int64)
    cdef int64_t[::1] id_of = found
    cdef int32_t[::1] table = np.zeros(mask + 1, np.int32)  # one more than a wanted text's position
    for at in range(count):
        length = wanted_ends[at + 1] - wanted_ends[at]
        if length:
            slot, longest = text_slot(&wanted[wanted_ends[at]], length) & mask, max(longest, length)
            while table[slot]:
                slot = slot + 1 & mask
            table[slot] = at + 1
    for at in range(ends.shape[0] - 1):
        length = ends[at + 1] - ends[at]
        if not 0 < length <= longest:
            continue
        slot = text_slot(&text[ends[at]], length) & mask
        while table[slot]:
            other = table[slot] - 1
            if wanted_ends[other + 1] - wanted_ends[other] == length and not id_of[other]:
                if not memcmp(&wanted[wanted_ends[other]], &text[ends[at]], length):
                    id_of[other] = at
            slot = slot + 1 & mask
    return found
