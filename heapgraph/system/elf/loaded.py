"""The shared libraries of this process: their variables, and the names of those. Linux only."""

import ctypes
import mmap
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from heapgraph.capture.findings import table
from heapgraph.graph.schema import Array

# The records of 64-bit ELF, as far as they are read.
SEGMENT = np.dtype(
    [
        ("type", "u4"),
        ("flags", "u4"),
        ("a", "V8"),
        ("address", "i8"),
        ("b", "V16"),
        ("size", "i8"),
        ("c", "V8"),
    ]
)
SECTION = np.dtype(
    [
        ("name", "u4"),
        ("type", "u4"),
        ("a", "V16"),
        ("offset", "i8"),
        ("size", "i8"),
        ("link", "u4"),
        ("b", "V20"),
    ]
)
SYMBOL = np.dtype(
    [("name", "u4"), ("info", "u1"), ("other", "V3"), ("value", "i8"), ("size", "i8")]
)
SECTIONS_AT, SECTION_COUNT_AT = 40, 60  # in the file's header
LOADED, THREAD_LOCAL, READ_ONLY_ONCE_LINKED = 1, 7, 0x6474E552  # types of segment
WRITABLE = 2
ALL_SYMBOLS, EXPORTED_SYMBOLS = 2, 11  # types of section
OBJECT_SYMBOL, THREAD_LOCAL_SYMBOL = 1, 6


class _Info(ctypes.Structure):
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


_VISITOR = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.POINTER(_Info), ctypes.c_size_t, ctypes.c_void_p)


class Library(NamedTuple):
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


def _library(info: _Info) -> Library:
    raw = ctypes.string_at(info.segments, info.segment_count * SEGMENT.itemsize)
    constants, writable, thread_bytes = (0, 0), [], 0
    for kind, flags, address, size in np.frombuffer(raw, SEGMENT)[
        ["type", "flags", "address", "size"]
    ].tolist():
        extent = info.base + address, info.base + address + size
        if kind == READ_ONLY_ONCE_LINKED:
            constants = extent
        elif kind == THREAD_LOCAL:
            thread_bytes = size
        elif kind == LOADED and flags & WRITABLE:
            writable.append(extent)
    variables = [(max(start, constants[1]), end) for start, end in writable if end > constants[1]]
    if not constants[1] and writable:
        constants = writable[0]
    path = os.fsdecode(info.path) or os.readlink("/proc/self/exe")
    return Library(
        path, info.base, constants, variables, info.number, info.thread_data, thread_bytes
    )


def loaded_libraries() -> list[Library]:
    """The program and its libraries. It takes the loader's lock, so call it only in a child."""
    infos: list[_Info] = []

    def visit(info: Any, size: int, argument: int) -> int:
        infos.append(_Info.from_buffer_copy(info.contents))
        return 0

    ctypes.PyDLL(None).dl_iterate_phdr(_VISITOR(visit), None)
    return list(map(_library, infos))


def interpreter_among(libraries: list[Library]) -> list[Library]:
    """The one that is CPython itself."""
    return [each for each in libraries if any(a <= id(type) < b for a, b in each.variables)]


def constants(libraries: list[Library]) -> Array:
    return table([library.constants for library in libraries], 2)


def variables_at(library: Library, offsets: Array, is_thread_local: bool) -> list[tuple[int, str]]:
    """The offset and mangled name of the variable at each offset; (-1, "") where none is known."""
    unknown = [(-1, "")] * len(offsets)
    try:
        with open(library.path, "rb") as stream:
            data = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        first, count = (
            int(np.frombuffer(data, kind, 1, at)[0])
            for kind, at in (("i8", SECTIONS_AT), ("u2", SECTION_COUNT_AT))
        )
        sections = np.frombuffer(data, SECTION, count, first)
        _, start, size, link = min(
            (
                row
                for row in sections[["type", "offset", "size", "link"]].tolist()
                if row[0] in (ALL_SYMBOLS, EXPORTED_SYMBOLS)
            ),
        )
        symbols = np.frombuffer(data, SYMBOL, size // SYMBOL.itemsize, start)
    except (OSError, ValueError):  # deleted or stripped: the variable is then named by its library
        return unknown
    wanted = THREAD_LOCAL_SYMBOL if is_thread_local else OBJECT_SYMBOL
    symbols = symbols[(symbols["info"] & 15 == wanted) & (symbols["size"] > 0)]
    symbols = symbols[np.argsort(symbols["value"], kind="stable")]
    found = np.searchsorted(symbols["value"], offsets, side="right") - 1
    for at, (offset, number) in enumerate(zip(offsets.tolist(), found.tolist(), strict=True)):
        if number >= 0 and offset < symbols["value"][number] + symbols["size"][number]:
            name = int(sections["offset"][link] + symbols["name"][number])
            text = data[name : data.find(b"\0", name)].decode("latin-1")
            unknown[at] = int(symbols["value"][number]), text
    return unknown


def demangler(libraries: list[Library]) -> Callable[[str], str]:
    """A function that spells a symbol or a type as C++ does, if there is a C++ runtime to ask."""
    paths = [each.path for each in libraries if each.name.startswith(("libstdc++", "libc++abi"))]
    if not paths:
        return str
    demangle = ctypes.PyDLL(paths[0], os.RTLD_NOLOAD)["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p  # never freed, in a child that is about to exit

    def demangled(name: str) -> str:
        text: bytes | None = demangle(name.encode("latin-1"), None, None, None)
        return name if text is None else text.decode("latin-1")

    return demangled
