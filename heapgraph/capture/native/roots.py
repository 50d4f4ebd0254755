"""The memory outside malloc's heap from which a search starts."""

import sys
import threading
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from heapgraph._failures import PACKAGE
from heapgraph.capture._walker import main_thread_ident, paused_stack
from heapgraph.capture.findings import table
from heapgraph.capture.host.memory_map import LARGEST_STACK
from heapgraph.capture.native import extensions, mappings
from heapgraph.capture.native._scan import words_at
from heapgraph.capture.native.known import KnownObjects
from heapgraph.capture.native.libraries import Library, interpreter_among, variables_at
from heapgraph.capture.native.origin import Origin
from heapgraph.capture.native.rtti import WORD, word_at
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array

THREAD_WORDS = 512  # around a thread's record, among which is the pointer to its blocks
ABOVE_THREAD = 2**16 + mappings.PAGE  # bytes of a stack's mapping, at most, from that record on
OURS = sys.modules[PACKAGE].__path__[0]
NUMPY_CACHE_SLOTS = 7
NUMPY = "_multiarray_umath"
NEARBY = 64  # bytes within which nameless variables count as one


class RootColumn(IntEnum):
    """The columns of `Roots.rows`."""

    START = 0
    END = 1
    ORIGIN = 2
    OWNER = 3  # a node, or a position in the list of libraries


def _thread_blocks(libraries: list[Library], threads: list[int]) -> list[tuple[int, int]]:
    """The library and the start of each of the threads' blocks of thread-local variables.

    A thread's record points to a vector with two words for each library, the first its block.
    """
    used = [each for each in libraries if each.thread_data]
    own = threading.get_ident()
    for offset in range(0, THREAD_WORDS * WORD, WORD) if used else ():
        vector = word_at(own + offset)
        if all(word_at(vector + 2 * WORD * each.number) == each.thread_data for each in used):
            break
    else:
        return [(at, each.thread_data) for at, each in enumerate(libraries) if each.thread_data]
    blocks = []
    for vector in (word_at(thread + offset) for thread in threads):
        length = word_at(vector - 2 * WORD)
        for at, each in enumerate(libraries):
            block = word_at(vector + 2 * WORD * each.number) if 0 < each.number <= length else 0
            if 0 < block < 2**63:
                blocks.append((at, block))
    return blocks


def _tops_stack(thread: int, start: int, end: int) -> bool:
    """Return whether a mapping is a thread's stack up to its record, as the main thread's is not.

    Before Linux 6.7 a stack may be joined to the mapping above it.
    """
    if end - thread <= ABOVE_THREAD:
        return True
    return thread != main_thread_ident() and thread - start <= LARGEST_STACK


def _stacks(threads: list[int]) -> Array:
    """This thread's stack above heapgraph's frames, and all that the other threads have used.

    A thread's record is at the top of its stack. Its static thread-local variables are below the
    record on x86-64, and above it on aarch64.
    """
    here, own, ranges = paused_stack(), threading.get_ident(), []
    for start, end, name in mappings.anonymous():
        others = [thread for thread in threads if start <= thread < end and thread != own]
        if start <= here < end:
            ranges.append((here, own if start <= own < end else end))
        elif name == b"[stack]":
            ranges.append((start, end))
        if others and mappings.are_guarded(np.array([start]))[0]:  # it may be several stacks
            ranges += [tuple(mappings.written([(start, thread)])[-1]) for thread in others]
        elif not start <= here < end:
            ranges += [(start, thread) for thread in others if _tops_stack(thread, start, end)]
    return mappings.written(ranges)


def numpys_free_blocks(libraries: list[Library]) -> Array:
    """The blocks of freed arrays that numpy keeps for reuse, the reader's too.

    Each of its caches is a count, and then the slots. A slot beyond the count has an old pointer,
    to a block that may be anyone's by now.
    """
    ranges = [
        extent for each in libraries if each.name.startswith(NUMPY) for extent in each.variables
    ]
    places = [np.arange(start + -start % WORD, end, WORD) for start, end in ranges]
    words = words_at(np.concatenate([np.empty(0, np.int64), *places]))
    at = np.arange(len(words))
    counts = np.maximum.accumulate(at * (words.view(np.uint64) <= NUMPY_CACHE_SLOTS))
    found: Array = words[(counts < at) & (at - counts <= words[counts])]
    return found


@dataclass
class Roots:
    """The ranges that a search starts from, and their names."""

    libraries: list[Library]
    rows: Array = field(default_factory=lambda: table([], len(RootColumn)))

    def _add(self, starts: Array, ends: Array, origin: Array | int, owners: Array | int) -> None:
        added = np.column_stack(np.broadcast_arrays(starts, ends, origin, owners))
        self.rows = np.concatenate([self.rows, added])

    def add_variables(self) -> None:
        statics = [
            (start, end, Origin.STATIC, at)
            for at, library in enumerate(self.libraries)
            for start, end in library.variables
            if not library.path.startswith(OURS) and not library.name.startswith(NUMPY)
        ]
        threads = list(sys._current_frames())  # noqa: SLF001
        locals_ = [
            (start, start + self.libraries[at].thread_bytes, Origin.THREAD_LOCAL, at)
            for at, start in _thread_blocks(self.libraries, threads)
        ]
        self._add(*table(statics + locals_, len(RootColumn)).T)
        starts, ends = _stacks(threads).T
        self._add(starts, ends, Origin.STACK, 0)

    def add_nodes(self, graph: Graph, known: KnownObjects, blocks: Array) -> None:
        """Add extensions' objects, and the parts of known objects that were not understood."""
        ours = [library for library in self.libraries if library.path.startswith(OURS)]
        understood = interpreter_among(self.libraries) + ours
        nodes, starts, ends, origins = extensions.fields_of_objects(graph, understood).T
        self._add(starts, ends, origins, nodes)
        nodes, starts, nbytes = np.concatenate([table([], 3), *known.parts]).T
        around = blocks[np.maximum(np.searchsorted(blocks[:, 0], starts, side="right") - 1, 0)]
        self._add(starts, np.where(nbytes, starts + nbytes, around.sum(axis=1)), Origin.NODE, nodes)

    def add_nurses(self, nodes: Array) -> Array:
        """Add roots without ranges. Returns the source that stands for each in a pointer."""
        first = len(self.rows)
        self._add(np.zeros_like(nodes), np.zeros_like(nodes), Origin.NURSE, nodes)
        return -1 - np.arange(first, len(self.rows))

    def variables(self, roots: Array, addresses: Array) -> list[tuple[int, str]]:
        """For pointers in libraries' variables: the address and mangled name of each variable."""
        found = [(0, "")] * len(roots)
        starts, _, origins, owners = self.rows[roots].T
        for owner, origin in sorted(set(zip(owners.tolist(), origins.tolist(), strict=True))):
            chosen = np.flatnonzero((owners == owner) & (origins == origin))
            chosen = chosen[np.argsort(addresses[chosen])]
            library, is_local = self.libraries[owner], origin == Origin.THREAD_LOCAL
            bases = starts[chosen] if is_local else np.full(len(chosen), library.base)
            named = variables_at(library, addresses[chosen] - bases, is_local)
            nameless = previous = 0
            for at, base, (offset, name) in zip(
                chosen.tolist(), bases.tolist(), named, strict=True
            ):
                address = int(addresses[at])
                nameless, previous = nameless if address - previous <= NEARBY else address, address
                found[at] = (base + offset, name) if name else (nameless, "")
        return found
