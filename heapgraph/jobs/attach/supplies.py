"""Gives the target's child the modules and libraries that it asks for, from this environment.

The target may be hostile, and the command root. So a name leads only to a module of a few packages
or to a library that is loaded here, and nothing is imported for it.
"""

import io
import marshal
import os
import zipfile
from functools import cache, lru_cache
from importlib.abc import InspectLoader
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from importlib.util import MAGIC_NUMBER, find_spec
from pathlib import Path
from types import CodeType

from heapgraph._failures import PACKAGE
from heapgraph.system.gpus import QUERY_ARCHIVE
from heapgraph.system.procfs import read_mappings

PACKAGES = (PACKAGE, "numpy", "zstandard", "psutil", "pynvml", "__future__")
MAX_CACHED = 2048  # modules
PYC_HEADER = MAGIC_NUMBER + bytes(12)


@lru_cache(MAX_CACHED)
def _spec_of(name: str) -> ModuleSpec | None:
    package, *names = name.split(".")
    spec = find_spec(package) if package in PACKAGES and all(map(str.isidentifier, names)) else None
    for each in names:
        if spec is None or not spec.submodule_search_locations:
            return None
        spec = PathFinder.find_spec(f"{spec.name}.{each}", spec.submodule_search_locations)
    return spec if spec is not None and spec.has_location else None


def code_of(name: str) -> CodeType | None:
    """Return the code object of one of our modules; None if there is no such module."""
    loader = spec.loader if (spec := _spec_of(name)) else None
    return loader.get_code(name) if isinstance(loader, InspectLoader) else None


@lru_cache(MAX_CACHED)
def describe_module(name: str) -> bytes:
    """Marshal a module's file, its folders, and its code or else its file's identity; or None."""
    if (spec := _spec_of(name)) is None or spec.origin is None:
        return marshal.dumps(None)
    status, folders = os.stat(spec.origin), spec.submodule_search_locations
    identity = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
    return marshal.dumps((spec.origin, folders, code_of(name) or identity))


def extension(name: str) -> bytes:
    """Return the bytes of an extension module's file, or none."""
    loader = spec.loader if (spec := _spec_of(name)) else None
    return Path(loader.path).read_bytes() if isinstance(loader, ExtensionFileLoader) else b""


@cache
def _query_archive() -> bytes:
    """Make a ZIP file that Python can run, of the program that asks NVML and of its binding."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for member, name in (("__main__", f"{PACKAGE}.system.nvml_query"), ("pynvml", "pynvml")):
            if code := code_of(name):
                archive.writestr(f"{member}.pyc", PYC_HEADER + marshal.dumps(code))
    return content.getvalue()


def library(name: str) -> bytes:
    """Return the bytes of a library that is loaded here, by its name for linking; or none."""
    if name == QUERY_ARCHIVE:
        return _query_archive()
    loaded = (Path(each.path) for each in read_mappings() if "x" in each.access)
    paths = (path for path in loaded if ".so" in name and f"{path.name}.".startswith(f"{name}."))
    return next((path.read_bytes() for path in paths), b"")
