"""Lists the blocks that glibc's malloc has handed out."""

import ctypes
import mmap
from collections import Counter
from collections.abc import Callable

import numpy as np

from heapgraph.capture._walker import peek
from heapgraph.capture.native import mappings
from heapgraph.capture.native._scan import fast_blocks, mapped_chunks, walk_chunks
from heapgraph.capture.native.rtti import WORD, word_at
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import is_among

HEAP_ALIGNMENT = 2**26  # of the heaps of the arenas beyond the main one
ARENA_SIZES = (2200, 2192, 2184, 2112)  # of malloc_state, which follows its first heap's header
HEADER_SIZES = (32, 48)  # of a heap
TRIM_THRESHOLD, LARGEST_FAST = -1, 1  # options of mallopt
PROBE_SIZES = range(40, 500, 48)


class Inconsistent(RuntimeError):
    """Another thread was changing the heap at the fork, so a new child may succeed."""


class Malloc:
    """glibc's allocator, in a child. The process may be using another in its place."""

    def __init__(self) -> None:
        self._program = ctypes.PyDLL(None)

    def _address_of(self, name: str) -> int | None:
        function = getattr(self._program, name, None)
        return None if function is None else ctypes.cast(function, ctypes.c_void_p).value

    def is_in_use(self) -> bool:
        is_glibc = self._address_of("gnu_get_libc_version") is not None
        libc = ctypes.PyDLL("libc.so.6") if is_glibc else None
        own = libc and ctypes.cast(libc.malloc, ctypes.c_void_p).value
        return is_glibc and self._address_of("malloc") == own

    def _cache_key(self) -> int:
        """The word that marks a block in a thread's cache, as a block that is freed now has it."""
        libc = ctypes.PyDLL("libc.so.6")
        libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
        marks = Counter[int]()
        for size in PROBE_SIZES:  # of which some may have a full cache
            block = libc.malloc(size)
            ctypes.memset(block, 0, 2 * WORD)
            libc.free(block)
            marks[word_at(block + WORD)] += 1
        ((key, count),) = marks.most_common(1)
        return key if count > len(PROBE_SIZES) // 2 else 0

    def blocks(self) -> Array:
        """A row of start and size for each block in use, ascending. Raises Inconsistent."""
        mallopt = ctypes.PyDLL("libc.so.6").mallopt
        mallopt(TRIM_THRESHOLD, 2**31 - 1)  # so that the heaps stay mapped
        mallopt(LARGEST_FAST, 0)  # empties the main arena's fast bins, and none is filled again
        key, anonymous = self._cache_key(), mappings.anonymous()
        found, others, fast = [], [], dict[int, Array]()
        if main := [mapping.start for mapping in anonymous if mapping.name == b"[heap]"]:
            self._program.sbrk.restype = ctypes.c_size_t
            found.append(self._main_heap(main[0], key))
        for start, end, name in anonymous:
            if name in (b"[heap]", b"[stack]"):
                continue
            for base in range(start + -start % HEAP_ALIGNMENT, end, HEAP_ALIGNMENT):
                if (heap := _other_heap(base, end, key, fast)) is not None:
                    found.append(heap)
                    others.append((start, base))
                    start = base + word_at(base + 2 * WORD)
            others.append((min(start, end), end))
        found.append(mapped_chunks(mappings.written(others)))
        blocks = np.concatenate(found)
        if fast:
            blocks = blocks[~is_among(blocks[:, 0], np.concatenate(list(fast.values())))]
        ordered: Array = blocks[np.argsort(blocks[:, 0], kind="stable")]
        return ordered

    def _main_heap(self, start: int, key: int) -> Array:
        blocks = _walk(start, lambda: self._program.sbrk(ctypes.c_ssize_t(0)), key)
        if blocks is None:
            raise Inconsistent("malloc's heap could not be walked")
        return blocks


def _walk(first: int, end: Callable[[], int], key: int) -> Array | None:
    """The result goes into a mapping of its own, since calling malloc would change the heap."""
    room = mmap.mmap(-1, (end() - first) // 2 + 2**20 & -16)  # 16 bytes for each 32, the least
    found = np.frombuffer(room, np.int64).reshape(-1, 2)
    count = walk_chunks(first, key, found, end())
    return None if count < 0 else found[:count]


def _other_heap(base: int, limit: int, key: int, fast: dict[int, Array]) -> Array | None:
    """The blocks of the heap that starts here, or None if none does.

    Adds its arena's fast blocks to `fast`. That comes first, since malloc may merge them later.
    """
    arena, previous, size = (word_at(base + at * WORD) for at in range(3))
    header = arena % HEAP_ALIGNMENT
    if header not in HEADER_SIZES or previous % HEAP_ALIGNMENT or not 0 < size <= HEAP_ALIGNMENT:
        return None
    # The heap that the child itself allocates from may have outgrown the mapping that was listed.
    if base + size > limit and not peek(base + size - WORD, 1):
        return None
    if arena not in fast:
        fast[arena] = fast_blocks(arena)
    firsts = [base + header] if previous else [arena + n + -n % 16 for n in ARENA_SIZES]
    for first in firsts:
        if (blocks := _walk(first, lambda: base + word_at(base + 2 * WORD), key)) is not None:
            return blocks
    raise Inconsistent("malloc's heap could not be walked")
