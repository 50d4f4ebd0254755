"""Looks up symbols in another process's libraries.

They are read from its memory, since an upgrade may have replaced the files since it started.
"""

import mmap
import struct
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

from heapgraph.jobs.attach.target import Mapping, Target

PT_LOAD, PT_DYNAMIC, PF_X = 1, 2, 1
DT_HASH, DT_STRTAB, DT_SYMTAB, DT_GNU_HASH = 4, 5, 6, 0x6FFFFEF5
SYMBOL = "<I2xHQ8x"  # its name, its section and its value


class Segment(NamedTuple):
    kind: int
    flags: int
    address: int
    nbytes: int


class Library:
    """A 64-bit program or shared library, as it is loaded."""

    def __init__(self, target: Target, base: int) -> None:
        self._target = target
        start, number = self._unpack("<32xQ16xH", base)
        headers = target.read(base + start, 56 * number)
        self._segments = [Segment(*each) for each in struct.iter_unpack("<II8xQ16xQ8x", headers)]
        lowest = min(each.address for each in self._segments if each.kind == PT_LOAD)
        self._shift = base - lowest // mmap.PAGESIZE * mmap.PAGESIZE
        self._tables: dict[int, int] = {}
        for each in self._segments:
            if each.kind == PT_DYNAMIC:
                entries = target.read(self._shift + each.address, each.nbytes // 16 * 16)
                # glibc moves these addresses with the library, and musl does not.
                self._tables = {
                    tag: value if value >= base else value + self._shift
                    for tag, value in struct.iter_unpack("<qQ", entries)
                }

    @classmethod
    def of_code(cls, target: Target, code: Mapping) -> "Library | None":
        """The library that an executable mapping belongs to, if it belongs to one."""
        if not code.path.startswith("/") or code.path.startswith("/dev/") or code.access[2] != "x":
            return None
        heads = (each for each in target.mappings if each.path == code.path and not each.offset)
        base = max((each.start for each in heads if each.start <= code.start), default=0)
        return cls(target, base) if base and target.read(base, 5) == b"\x7fELF\x02" else None

    def _unpack(self, layout: str, address: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self._target.read(address, struct.calcsize(layout)))

    def _candidates(self, name: bytes) -> Iterator[int]:
        """The numbers of the symbols that may have a name."""
        if table := self._tables.get(DT_GNU_HASH):
            hashed = 5381
            for byte in name:
                hashed = (hashed * 33 + byte) % 2**32
            buckets, first, filter_words = self._unpack("<III", table)
            heads = table + 16 + 8 * filter_words
            (head,) = self._unpack("<I", heads + 4 * (hashed % buckets))
            for number in count(head) if head else ():
                yield number
                if self._unpack("<I", heads + 4 * (buckets + number - first))[0] & 1:
                    return
        elif table := self._tables.get(DT_HASH):
            yield from range(self._unpack("<4xI", table)[0])

    def symbol(self, name: str) -> int | None:
        """The address of something that it defines and exports."""
        wanted = name.encode() + b"\0"
        for number in self._candidates(wanted[:-1]):
            text, section, value = self._unpack(SYMBOL, self._tables[DT_SYMTAB] + 24 * number)
            if section and self._target.read(self._tables[DT_STRTAB] + text, len(wanted)) == wanted:
                return int(self._shift + value)
        return None

    def padding(self, nbytes: int) -> int | None:
        """The address of so many executable bytes that nothing uses, in its code's last page."""
        for each in self._segments:
            end = self._shift + each.address + each.nbytes
            if each.kind == PT_LOAD and each.flags & PF_X and -end % mmap.PAGESIZE >= nbytes:
                place = end + -end % mmap.PAGESIZE - nbytes
                mapping = self._target.mapping_at(place)
                if mapping is not None and mapping.access == "r-xp":
                    return place
        return None
