"""Looks up symbols in another process's libraries.

They are read from its memory, since an upgrade may have replaced the files since it started.
"""

import mmap
import struct
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from heapgraph.system._process import Mapping
from heapgraph.system.elf import records
from heapgraph.system.elf.records import DT_GNU_HASH, DT_HASH, DT_STRTAB, DT_SYMTAB, PF_X, PT_LOAD
from heapgraph.system.remote import RemoteMemory


class ElfSegment(NamedTuple):
    kind: int
    flags: int
    address: int
    nbytes: int


class RemoteLibrary:
    """A program or shared library, as another process has loaded it."""

    def __init__(self, target: RemoteMemory, base: int) -> None:
        self._target = target
        ((start, _, number, _),) = self._read_records(records.FILE_HEADER, base)
        segments = self._read_records(records.SEGMENT, base + start, number)
        self._segments = [ElfSegment(*each) for each in segments]
        lowest = min(each.address for each in self._segments if each.kind == PT_LOAD)
        self._shift = base - lowest // mmap.PAGESIZE * mmap.PAGESIZE
        self._tables: dict[int, int] = {}
        self._string_bytes = 0
        for each in self._segments:
            if each.kind == records.PT_DYNAMIC:
                number = each.nbytes // records.DYNAMIC_ENTRY.itemsize
                entries = self._read_records(
                    records.DYNAMIC_ENTRY, self._shift + each.address, number
                )
                # glibc moves these addresses with the library, and musl does not.
                self._tables = {
                    tag: value if value >= base else value + self._shift for tag, value in entries
                }
                self._string_bytes = dict(entries).get(records.DT_STRSZ, 0)

    @classmethod
    def of_code(cls, target: RemoteMemory, code: Mapping) -> "RemoteLibrary | None":
        """Return the library that an executable mapping belongs to, or None."""
        if not code.path.startswith("/") or code.path.startswith("/dev/") or code.access[2] != "x":
            return None
        heads = (each for each in target.mappings if each.path == code.path and not each.offset)
        base = max((each.start for each in heads if each.start <= code.start), default=0)
        is_elf = base and target.read(base, len(records.MAGIC)) == records.MAGIC
        return cls(target, base) if is_elf else None

    def _read_records(self, dtype: np.dtype[Any], address: int, number: int = 1) -> list[Any]:
        found: list[Any] = np.frombuffer(
            self._target.read(address, number * dtype.itemsize), dtype
        ).tolist()
        return found

    def _read_struct(self, layout: str, address: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self._target.read(address, struct.calcsize(layout)))

    def _candidates(self, name: bytes) -> Iterator[int]:
        """Yield the indices of the symbols that the hash table lists for a name."""
        if table := self._tables.get(DT_GNU_HASH):
            hashed = 5381
            for byte in name:
                hashed = (hashed * 33 + byte) % 2**32
            buckets, first, filter_words = self._read_struct("<III", table)
            heads = table + 16 + 8 * filter_words
            (head,) = self._read_struct("<I", heads + 4 * (hashed % buckets))
            for number in count(head) if head else ():
                yield number
                if self._read_struct("<I", heads + 4 * (buckets + number - first))[0] & 1:
                    return
        elif table := self._tables.get(DT_HASH):
            yield from range(self._read_struct("<4xI", table)[0])

    def symbol(self, name: str) -> int | None:
        """Return the address of a symbol that the library defines and exports, or None."""
        wanted = name.encode() + b"\0"
        for number in self._candidates(wanted[:-1]):
            address = self._tables[DT_SYMTAB] + records.SYMBOL.itemsize * number
            ((text, _, section, value, _),) = self._read_records(records.SYMBOL, address)
            if section and self._target.read(self._tables[DT_STRTAB] + text, len(wanted)) == wanted:
                return int(self._shift + value)
        return None

    def strings(self) -> bytes:
        """Return the names of the library's symbols and of their versions."""
        return self._target.read(self._tables[DT_STRTAB], self._string_bytes)

    def padding(self, nbytes: int) -> int | None:
        """Find `nbytes` of unused executable memory after the code, and return their address."""
        for each in self._segments:
            end = self._shift + each.address + each.nbytes
            if each.kind == PT_LOAD and each.flags & PF_X and -end % mmap.PAGESIZE >= nbytes:
                place = end + -end % mmap.PAGESIZE - nbytes
                mapping = self._target.mapping_at(place)
                if mapping is not None and mapping.access == "r-xp":
                    return place
        return None
