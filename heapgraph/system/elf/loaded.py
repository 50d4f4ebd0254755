"""Lists the libraries that this process has loaded, and names their variables. Linux only."""

import ctypes
import mmap
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from heapgraph.graph.schema import Array
from heapgraph.graph.tables import table
from heapgraph.system._memory import words_at
from heapgraph.system.elf import records
from heapgraph.system.memory import WORD
from heapgraph.system.procfs import executable_of
from heapgraph.system.ranges import RangeColumn


class _LibraryInfo(ctypes.Structure):
    """The dl_phdr_info of <link.h>."""

    _fields_ = (
        ("base", ctypes.c_size_t),
        ("path", ctypes.c_char_p),
        ("segments", ctypes.c_void_p),
        ("segment_count", ctypes.c_uint16),
        ("changes", ctypes.c_uint64 * 2),
        ("number", ctypes.c_size_t),
        ("thread_data", ctypes.c_size_t),
    )


_VISITOR = ctypes.PYFUNCTYPE(
    ctypes.c_int, ctypes.POINTER(_LibraryInfo), ctypes.c_size_t, ctypes.c_void_p
)


class LoadedLibrary(NamedTuple):
    """The program or a shared library, and where its data is."""

    path: str
    base: int
    constants: tuple[int, int]  # the range that has its vtables
    variables: list[tuple[int, int]]
    number: int  # of its thread-local block; 0 if it has none
    thread_data: int  # that block in this thread; 0 if it was never used
    thread_bytes: int

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def has_code_at(self, address: int) -> bool:
        return self.base <= address < self.constants[0]


def _describe_library(info: _LibraryInfo) -> LoadedLibrary:
    raw = ctypes.string_at(info.segments, info.segment_count * records.SEGMENT.itemsize)
    constants, writable, thread_bytes = (0, 0), [], 0
    for kind, flags, address, size in np.frombuffer(raw, records.SEGMENT).tolist():
        extent = info.base + address, info.base + address + size
        if kind == records.PT_GNU_RELRO:
            constants = extent
        elif kind == records.PT_TLS:
            thread_bytes = size
        elif kind == records.PT_LOAD and flags & records.PF_W:
            writable.append(extent)
    variables = [(max(start, constants[1]), end) for start, end in writable if end > constants[1]]
    if not constants[1] and writable:
        constants = writable[0]
    path = os.fsdecode(info.path) or executable_of()
    return LoadedLibrary(
        path, info.base, constants, variables, info.number, info.thread_data, thread_bytes
    )


def loaded_libraries() -> list[LoadedLibrary]:
    """List the program and its libraries. It takes the loader's lock, so it is for a child."""
    infos: list[_LibraryInfo] = []

    def visit(info: Any, size: int, argument: int) -> int:
        infos.append(_LibraryInfo.from_buffer_copy(info.contents))
        return 0

    ctypes.PyDLL(None).dl_iterate_phdr(_VISITOR(visit), None)
    return list(map(_describe_library, infos))


def interpreter_among(libraries: list[LoadedLibrary]) -> list[LoadedLibrary]:
    """Return a list of the library that has CPython itself, which may be the program."""
    return [each for each in libraries if any(a <= id(type) < b for a, b in each.variables)]


def constants(libraries: list[LoadedLibrary]) -> Array:
    """Return the ranges in which these libraries have their vtables."""
    return table([library.constants for library in libraries], RangeColumn)


def words_of_variables(libraries: list[LoadedLibrary]) -> Array:
    """Read every word of these libraries' static variables."""
    ranges = [extent for each in libraries for extent in each.variables]
    places = [np.arange(start + -start % WORD, end, WORD) for start, end in ranges]
    return words_at(np.concatenate([np.empty(0, np.int64), *places]))


def variables_at(
    library: LoadedLibrary, offsets: Array, is_thread_local: bool
) -> list[tuple[int, str]]:
    """Look up the variable at each offset. Returns its start and mangled name, or (-1, "")."""
    variables = [(-1, "")] * len(offsets)
    try:
        with open(library.path, "rb") as stream:
            data = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        _, first, _, count = np.frombuffer(data, records.FILE_HEADER, 1).item()
        sections = np.frombuffer(data, records.SECTION, count, first)
        tables = (records.SHT_SYMTAB, records.SHT_DYNSYM)  # the first has more, if it is there
        _, start, size, link = min(row for row in sections.tolist() if row[0] in tables)
        symbols = np.frombuffer(data, records.SYMBOL, size // records.SYMBOL.itemsize, start)
    except (OSError, ValueError):  # deleted or stripped: the variable is then named by its library
        return variables
    wanted = records.STT_TLS if is_thread_local else records.STT_OBJECT
    symbols = symbols[(symbols["info"] & 15 == wanted) & (symbols["size"] > 0)]
    symbols = symbols[np.argsort(symbols["value"], kind="stable")]
    found = np.searchsorted(symbols["value"], offsets, side="right") - 1
    for at, (offset, number) in enumerate(zip(offsets.tolist(), found.tolist(), strict=True)):
        if number >= 0 and offset < symbols["value"][number] + symbols["size"][number]:
            name = int(sections["offset"][link] + symbols["name"][number])
            text = data[name : data.find(b"\0", name)].decode("latin-1")
            variables[at] = int(symbols["value"][number]), text
    return variables


def demangler(libraries: list[LoadedLibrary]) -> Callable[[str], str]:
    """Return a function that demangles a C++ name, or leaves it if no C++ runtime is loaded."""
    paths = [each.path for each in libraries if each.name.startswith(("libstdc++", "libc++abi"))]
    if not paths:
        return str
    demangle = ctypes.PyDLL(paths[0], os.RTLD_NOLOAD)["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p  # never freed, in a child that is about to exit

    def demangled(name: str) -> str:
        text: bytes | None = demangle(name.encode("latin-1"), None, None, None)
        return name if text is None else text.decode("latin-1")

    return demangled
