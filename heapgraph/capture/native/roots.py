"""Collects the memory from which a search starts: variables, stacks and extensions' objects."""

import sys
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from heapgraph._failures import PACKAGE
from heapgraph.capture.native import extensions
from heapgraph.capture.native.known import KnownObjects, PartColumn
from heapgraph.capture.native.root_kind import RootKind
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array
from heapgraph.graph.tables import stacked, table
from heapgraph.system.cpython import thread_idents
from heapgraph.system.elf.loaded import LoadedLibrary, interpreter_among, variables_at
from heapgraph.system.glibc.layout import MallocColumn
from heapgraph.system.glibc.threads import thread_local_blocks, used_stacks
from heapgraph.system.structs import numpy as numpy_layout

OURS = sys.modules[PACKAGE].__path__[0]
NEARBY = 64  # bytes within which nameless variables count as one


class RootColumn(IntEnum):
    """The columns of `SearchRoots.rows`."""

    START = 0
    END = 1
    KIND = 2
    OWNER = 3  # a node, or a position in the list of libraries


@dataclass(eq=False, repr=False)
class SearchRoots:
    """The ranges that a search starts from, and their names."""

    libraries: list[LoadedLibrary]
    rows: Array = field(default_factory=lambda: table([], RootColumn))

    def _add(self, starts: Array, ends: Array, origin: Array | int, owners: Array | int) -> None:
        """Add ranges of memory as roots, with their kind and their node or library."""
        added = np.column_stack(np.broadcast_arrays(starts, ends, origin, owners))
        self.rows = np.concatenate([self.rows, added])

    def add_variables(self) -> None:
        """Add the libraries' static and thread-local variables, and the threads' stacks."""
        statics = [
            (start, end, RootKind.STATIC, at)
            for at, library in enumerate(self.libraries)
            for start, end in library.variables
            if not library.path.startswith(OURS)
            and not library.name.startswith(numpy_layout.LIBRARY)
        ]
        threads = thread_idents()
        locals_ = [
            (start, start + self.libraries[at].thread_bytes, RootKind.THREAD_LOCAL, at)
            for at, start in thread_local_blocks(self.libraries, threads)
        ]
        self._add(*table(statics + locals_, RootColumn).T)
        starts, ends = used_stacks(threads).T
        self._add(starts, ends, RootKind.STACK, 0)

    def add_nodes(self, graph: Graph, known: KnownObjects, blocks: Array) -> None:
        """Add extensions' objects, and the parts of known objects that were not understood."""
        ours = [library for library in self.libraries if library.path.startswith(OURS)]
        understood = interpreter_among(self.libraries) + ours
        nodes, starts, ends, origins = extensions.fields_of_objects(graph, understood).T
        self._add(starts, ends, origins, nodes)
        nodes, starts, nbytes = stacked(known.parts, PartColumn).T
        around = blocks[
            np.maximum(np.searchsorted(blocks[:, MallocColumn.START], starts, side="right") - 1, 0)
        ]
        self._add(
            starts, np.where(nbytes, starts + nbytes, around.sum(axis=1)), RootKind.NODE, nodes
        )

    def add_nurses(self, nodes: Array) -> Array:
        """Add pybind11 instances as the owners of `keep_alive` lists.

        Returns the number that stands for each as the source of a pointer.
        """
        first = len(self.rows)
        self._add(np.zeros_like(nodes), np.zeros_like(nodes), RootKind.NURSE, nodes)
        return -1 - np.arange(first, len(self.rows))

    def variables(self, roots: Array, addresses: Array) -> list[tuple[int, str]]:
        """Return the address and mangled name of the variable in which each pointer lies."""
        found = [(0, "")] * len(roots)
        starts, _, origins, owners = self.rows[roots].T
        for owner, origin in sorted(set(zip(owners.tolist(), origins.tolist(), strict=True))):
            chosen = np.flatnonzero((owners == owner) & (origins == origin))
            chosen = chosen[np.argsort(addresses[chosen])]
            library, is_local = self.libraries[owner], origin == RootKind.THREAD_LOCAL
            bases = starts[chosen] if is_local else np.full(len(chosen), library.base)
            named = variables_at(library, addresses[chosen] - bases, is_local)
            nameless = previous = 0
            for at, base, (offset, name) in zip(
                chosen.tolist(), bases.tolist(), named, strict=True
            ):
                address = int(addresses[at])
                if address - previous > NEARBY:
                    nameless = address
                previous = address
                found[at] = (base + offset, name) if name else (nameless, "")
        return found
