"""The records of 64-bit ELF. Each dtype has only the fields that heapgraph reads."""

from typing import Any

import numpy as np


def _record(nbytes: int, **fields: tuple[str, int]) -> np.dtype[Any]:
    """Make a dtype from the type and the offset of each field."""
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype(
        {"names": [*fields], "formats": formats, "offsets": offsets, "itemsize": nbytes}
    )


MAGIC = b"\x7fELF\x02"
FILE_HEADER = _record(
    64, segments=("i8", 32), sections=("i8", 40), segment_count=("u2", 56), section_count=("u2", 60)
)
SEGMENT = _record(56, type=("u4", 0), flags=("u4", 4), address=("i8", 16), size=("i8", 40))
SECTION = _record(64, type=("u4", 4), offset=("i8", 24), size=("i8", 32), link=("u4", 40))
SYMBOL = _record(
    24, name=("u4", 0), info=("u1", 4), section=("u2", 6), value=("i8", 8), size=("i8", 16)
)
DYNAMIC_ENTRY = _record(16, tag=("i8", 0), value=("u8", 8))

PT_LOAD, PT_DYNAMIC, PT_TLS, PT_GNU_RELRO = 1, 2, 7, 0x6474E552  # types of segment
PF_X, PF_W = 1, 2  # flags of a segment
SHT_SYMTAB, SHT_DYNSYM = 2, 11  # types of section
STT_OBJECT, STT_TLS = 1, 6  # types of symbol, in the low four bits of `info`
DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_GNU_HASH = 4, 5, 6, 10, 0x6FFFFEF5  # dynamic tags
