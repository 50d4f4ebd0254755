"""Finds the stacks and the thread-local variables of this process's threads.

A thread's ident is the address of glibc's record of it, which is at the top of its stack. Its
static thread-local variables are below the record on x86-64, and above it on aarch64.
"""

import threading

import numpy as np

from heapgraph.graph.schema import Array
from heapgraph.system import pagemap
from heapgraph.system._process import main_thread_ident, paused_stack
from heapgraph.system.address_map import MAX_STACK_BYTES, STACK, AddressMap, writable_anonymous
from heapgraph.system.elf.loaded import LoadedLibrary, interpreter_among, words_of_variables
from heapgraph.system.glibc.layout import CHUNK_HEADER, FIRST_WITH_LIGHT_GUARDS, release
from heapgraph.system.memory import WORD, word_at
from heapgraph.system.ranges import Ranges

RECORD_WORDS = 512  # of a thread's record, among which is the pointer to its vector of blocks
SLOT_BYTES = 2 * WORD  # for each library in that vector; its length is in the slot before the first
MAX_BYTES_ABOVE_RECORD = 2**16 + pagemap.PAGE  # in the mapping of a stack
MIN_SIGNAL_STACK = 2**13  # SIGSTKSZ


def thread_local_blocks(
    libraries: list[LoadedLibrary], threads: list[int]
) -> list[tuple[int, int]]:
    """Return the threads' blocks of thread-local variables, as a library's index and an address."""
    used = [each for each in libraries if each.thread_data]
    own = threading.get_ident()
    for offset in range(0, RECORD_WORDS * WORD, WORD) if used else ():
        vector = word_at(own + offset)
        if all(word_at(vector + SLOT_BYTES * each.number) == each.thread_data for each in used):
            break
    else:
        return [(at, each.thread_data) for at, each in enumerate(libraries) if each.thread_data]
    blocks = []
    for vector in (word_at(thread + offset) for thread in threads):
        length = word_at(vector - SLOT_BYTES)
        for at, each in enumerate(libraries):
            block = word_at(vector + SLOT_BYTES * each.number) if 0 < each.number <= length else 0
            if 0 < block < 2**63:
                blocks.append((at, block))
    return blocks


def _tops_stack(thread: int, start: int, end: int) -> bool:
    """Return whether a mapping is a thread's stack up to its record, as the main thread's is not.

    Before Linux 6.7 a stack may be joined to the mapping above it.
    """
    if end - thread <= MAX_BYTES_ABOVE_RECORD:
        return True
    return thread != main_thread_ident() and thread - start <= MAX_STACK_BYTES


def used_stacks(threads: list[int]) -> Array:
    """Return the written ranges of the threads' stacks, without heapgraph's own frames."""
    here, own, ranges = paused_stack(), threading.get_ident(), []
    for mapping in writable_anonymous():
        start, end = mapping.start, mapping.end
        others = [thread for thread in threads if start <= thread < end and thread != own]
        if start <= here < end:
            ranges.append((here, own if start <= own < end else end))
        elif mapping.path == STACK:
            ranges.append((start, end))
        if others and pagemap.are_guarded(np.array([start]))[0]:  # it may be several stacks
            ranges += [tuple(pagemap.written([(start, thread)])[-1]) for thread in others]
        elif not start <= here < end:
            ranges += [(start, thread) for thread in others if _tops_stack(thread, start, end)]
    return pagemap.written(ranges)


def are_signal_stacks(blocks: Array, libraries: list[LoadedLibrary]) -> Array:
    """Return a mask of the malloc blocks that faulthandler has as stacks for its signal handlers.

    Such a block is not written before a signal comes, so all its pointers are stale. It is known by
    the interpreter's `stack_t`: its address, no flags, and its size. `sigaltstack` would tell only
    the thread that enabled faulthandler.
    """
    starts, sizes = blocks.T
    words = words_of_variables(interpreter_among(libraries))
    at = np.flatnonzero((words[1:-1] == 0) & (words[2:] >= MIN_SIGNAL_STACK))
    found = np.minimum(np.searchsorted(starts, words[at]), len(starts) - 1)
    slack = sizes[found] - words[at + 2]
    mask = np.zeros(len(blocks), bool)
    mask[found[(starts[found] == words[at]) & (slack >= 0) & (slack < 2 * CHUNK_HEADER)]] = True
    return mask


def stack_mappings(mappings: AddressMap) -> Ranges:
    """Return the mappings that are stacks, which are recognised by their guard pages.

    From glibc 2.42 a guard is no mapping of its own, so neighbouring stacks are listed as one.
    """
    if release() < FIRST_WITH_LIGHT_GUARDS:
        return mappings.stacks
    listed = mappings.each_anonymous
    return mappings.stacks | Ranges(listed.rows[pagemap.are_guarded(listed.starts)])
