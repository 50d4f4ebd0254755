"""The .heapgraph file: a ZIP of .npy arrays and a manifest. See docs/file-format.md."""

import io
import json
import math
import mmap
import os
import re
import stat
import struct
import zipfile
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np

from heapgraph._failures import is_users
from heapgraph.graph import packing, suffixes
from heapgraph.graph.arrays import Graph, Metadata
from heapgraph.graph.atomic import PathLike, replacing
from heapgraph.graph.errors import SnapshotFileError
from heapgraph.graph.layout import REQUIRED, SHAPES
from heapgraph.graph.migrations import VERSION, migrate
from heapgraph.graph.schema import Array
from heapgraph.graph.validate import Damage, read_metadata, validate

SUFFIX = suffixes.SNAPSHOT
FORMAT = "heapgraph"
MANIFEST, BALLAST = "manifest.json", "ballast"
PLAIN, PACKED = ".npy", ".packed"  # the suffixes of an array's member

ALIGNMENT = 64
PADDING_FIELD = 0xD935  # the extra field that Android's zipalign pads with; readers skip it
LOCAL_HEADER = struct.Struct("<4s22xHH")
ZIP64_FIELD_BYTES = 20
CHUNK = 2**22

MAX_MANIFEST_BYTES = 2**22
MAX_EXPANSION = 100  # real heaps compress 3 to 10 times
FREE_EXPANSION = 2**26
EXPANDS = f"it claims to expand more than {MAX_EXPANSION} times"

NPY_HEADER = re.compile(
    rb"\{'descr': '([^']{1,8})', 'fortran_order': False, "
    rb"'shape': \((\d{1,12}),(?: (\d{1,3}))?\), \} *\n"
)


def save(
    graph: Graph,
    path: PathLike,
    *,
    level: int = 0,
    temporary: Path | None = None,
    private: bool = False,
) -> None:
    """Write a graph to a file, whole or not at all. Only its owner can read a `private` one."""
    with replacing(path, temporary, private=private) as stream:
        write(graph, stream, level)


def write(graph: Graph, stream: IO[bytes], level: int) -> None:
    """Write a graph to a stream, which need not be able to seek.

    `level` is one of `packing`'s, or 0 for arrays that can be memory-mapped.
    """
    manifest = {"format": FORMAT, "version": VERSION, "facts": asdict(graph.facts)}
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest))
        for name, array in graph.arrays().items():
            if not len(array) and name not in REQUIRED:
                continue
            info = zipfile.ZipInfo(name + (PACKED if level else PLAIN))
            header = LOCAL_HEADER.size + len(info.filename) + ZIP64_FIELD_BYTES + 4
            padding = -(stream.tell() + header) % ALIGNMENT
            info.extra = struct.pack("<HH", PADDING_FIELD, padding) + bytes(padding)
            with archive.open(info, "w", force_zip64=True) as member:
                dtype, _ = SHAPES[name]
                _write_array(member, name, _narrowed(np.ascontiguousarray(array, dtype)), level)
        # A very regular heap packs so well that it would be refused as a decompression bomb.
        if (missing := (graph.nbytes - FREE_EXPANSION) // MAX_EXPANSION + 1 - stream.tell()) > 0:
            archive.writestr(zipfile.ZipInfo(BALLAST), os.urandom(missing))


def _narrowed(array: Array) -> Array:
    """Return a 64-bit table as 32 bits if its values fit. Loading copies it, but it is small."""
    if array.itemsize == 8 and np.array_equal(narrow := array.astype("<i4"), array):
        return narrow
    return array


def _write_array(member: IO[bytes], name: str, array: Array, level: int) -> None:
    """Write the header of a .npy file, and then the array's bytes, as they are or packed."""
    header = f"{{'descr': '{array.dtype.str}', 'fortran_order': False, 'shape': {array.shape}, }}"
    header += " " * (-(len(header) + 11) % ALIGNMENT) + "\n"
    member.write(b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode())
    if level:
        packing.pack(name, array, member, level)
        return
    data = array.reshape(-1).view(np.uint8)
    for start in range(0, len(data), CHUNK):
        member.write(data[start : start + CHUNK].data)


def load(path: PathLike) -> Graph:
    """Open a snapshot file of any released version. Raises SnapshotFileError."""
    shown = os.fspath(path)
    try:
        real = os.path.expanduser(shown)
        mode = os.stat(real).st_mode
        if not stat.S_ISREG(mode):
            what = "a directory" if stat.S_ISDIR(mode) else "not a regular file"
            raise SnapshotFileError(f"{shown} is {what}; give the path of a .heapgraph file")
        with open(real, "rb") as stream:
            return _read_graph(stream, shown)
    except FileNotFoundError:
        raise SnapshotFileError(f"{shown} does not exist") from None
    except OSError as error:
        if is_users(error):
            raise
        raise SnapshotFileError(f"{shown} cannot be read: {error.strerror or error}") from None


def read_facts(path: PathLike) -> Metadata:
    """Read only the metadata of a snapshot file, without its arrays."""
    try:
        with zipfile.ZipFile(path) as archive:
            return read_metadata(_read_manifest(archive, MANIFEST)["facts"])
    except Exception as error:  # zipfile, zlib and json each raise many kinds
        raise SnapshotFileError(f"{path} cannot be read: {error}") from None


def _not_a_snapshot_error(shown: str, start: bytes, members: list[str]) -> SnapshotFileError:
    """Make an error that says what a file is instead, from its first bytes and ZIP members."""
    if not start:
        why = "it is empty"
    elif start[:1] == b"\x80":
        why = "it is a pickle, perhaps torch's memory snapshot (pytorch.org/memory_viz opens those)"
    elif any(member.endswith("data.pkl") for member in members):
        why = "it was written by torch.save"
    elif any(member.endswith(".heapgraph") for member in members):
        why = "it is an archive that contains one; unpack it first"
    elif start[:2] == b"\x1f\x8b":
        why = "it is gzipped; unpack it first"
    else:
        why = "it has no heapgraph manifest"
    return SnapshotFileError(f"{shown} is not a heapgraph snapshot: {why}")


def _read_graph(stream: BinaryIO, shown: str) -> Graph:
    """Read, check and migrate the graph in an open file. `shown` is its name for errors."""
    start = stream.read(LOCAL_HEADER.size + len(MANIFEST))
    looks_like_ours = start.startswith(b"PK") and start.endswith(MANIFEST.encode())
    if not start.startswith(b"PK") and not zipfile.is_zipfile(stream):
        raise _not_a_snapshot_error(shown, start, [])
    try:
        with zipfile.ZipFile(stream) as archive:
            # A tool that zips the unpacked files again may put them in a folder.
            found = [name for name in archive.namelist() if name.split("/")[-1] == MANIFEST]
            if not found and looks_like_ours:
                raise Damage("its manifest is not listed")
            manifest = _read_manifest(archive, found[0]) if found else None
            if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
                raise _not_a_snapshot_error(shown, start, archive.namelist())
            _check_version(manifest.get("version"), shown)
            facts = read_metadata(manifest.get("facts"))
            arrays = _read_arrays(archive, stream, found[0].removesuffix(MANIFEST))
        graph = Graph(**arrays, facts=facts)
        validate(graph)
        graph = migrate(graph, manifest["version"]).seal()
    except SnapshotFileError:
        raise
    except MemoryError:
        raise SnapshotFileError(f"{shown} does not fit in the memory available") from None
    except Exception as error:  # zipfile, zlib and json each raise many kinds
        if is_users(error):
            raise
        why = "it is cut short" if "not a zip file" in str(error) else str(error)
        raise SnapshotFileError(f"{shown} is damaged: {why or type(error).__name__}") from None
    return graph


def _check_version(version: Any, shown: str) -> None:
    if type(version) is not int or version < 1:
        raise Damage("its format version is invalid")
    if version > VERSION:
        raise SnapshotFileError(
            f"{shown} was saved by a newer version of heapgraph (format {version}; this one "
            f"reads up to {VERSION}); upgrade heapgraph to open it"
        )


def _open_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    # zipfile bounds what one read inflates for deflate only.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Damage(f"{info.filename!r} is compressed by a method other than deflate")
    return archive.open(info)


def _read_manifest(archive: zipfile.ZipFile, name: str) -> Any:
    with _open_member(archive, archive.getinfo(name)) as member:
        raw = member.read(MAX_MANIFEST_BYTES + 1)
    if len(raw) > MAX_MANIFEST_BYTES:
        raise Damage("its manifest is too large")
    return json.loads(raw)


def _read_arrays(archive: zipfile.ZipFile, stream: BinaryIO, folder: str) -> dict[str, Array]:
    members = {info.filename: info for info in archive.infolist()}
    found = ((name, members.get(folder + name + end)) for end in (PLAIN, PACKED) for name in SHAPES)
    infos = {name: info for name, info in found if info is not None}
    if missing := set(REQUIRED).difference(infos):
        raise Damage(f"'{folder}{min(missing)}{PLAIN}' is missing")
    allowed = FREE_EXPANSION + MAX_EXPANSION * stream.seek(0, io.SEEK_END)
    if sum(info.file_size for info in infos.values()) > allowed:
        raise Damage(EXPANDS)
    try:
        mapping = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError:  # some network and container file systems cannot map
        mapping = None
    arrays = {}
    for name, info in infos.items():
        stored, shape, content = _split_header(name, _member_bytes(archive, mapping, info))
        nbytes = math.prod(shape) * stored.itemsize
        if (allowed := allowed - nbytes) < 0:
            raise Damage(EXPANDS)
        if info.filename.endswith(PACKED):
            packing.unpack(name, content, array := np.empty(shape, stored))
        elif nbytes == len(content):
            array = content.view(stored).reshape(shape)
        else:
            raise Damage(f"{name}.npy has the wrong length")
        arrays[name] = array.astype(SHAPES[name][0], copy=False)
    return arrays


def _member_bytes(
    archive: zipfile.ZipFile, mapping: mmap.mmap | None, info: zipfile.ZipInfo
) -> Array:
    """Return an archive member's bytes: mapped if it is stored and aligned, or else read."""
    with _open_member(archive, info) as member:
        if mapping is not None and info.compress_type == zipfile.ZIP_STORED:
            _, name, extra = LOCAL_HEADER.unpack_from(mapping, info.header_offset)
            offset = info.header_offset + LOCAL_HEADER.size + name + extra
            if offset % 8 == 0:
                content = np.frombuffer(mapping, np.uint8, info.file_size, offset)
                if zlib.crc32(content.data) != info.CRC:
                    raise Damage(f"the checksum of {info.filename!r} is wrong")
                return content
        chunks = bytearray()
        while chunk := member.read(CHUNK):
            chunks += chunk
    return np.frombuffer(memoryview(chunks), np.uint8)


def _split_header(name: str, content: Array) -> tuple[np.dtype[Any], tuple[int, ...], Array]:
    """Check the type and shape that the member of an array has, and return them and its data."""
    dtype, width = SHAPES[name]
    start = content[:10].tobytes()
    end = 10 + int.from_bytes(start[8:], "little")
    header = NPY_HEADER.fullmatch(content[10:end].tobytes())
    if not start.startswith(b"\x93NUMPY\x01") or not header or end % 8:
        raise Damage(f"{name}.npy has an invalid header")
    shape = tuple(int(size) for size in header.groups()[1:] if size is not None)
    stored = header[1].decode()
    is_allowed = stored == dtype or (stored, dtype) == ("<i4", "<i8")
    if not is_allowed or shape[1:] != ((width,) if width else ()):
        raise Damage(f"{name}.npy has the wrong type or shape")
    return np.dtype(stored), shape, content[end:]
