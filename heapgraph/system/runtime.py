"""Finds which Python and which C library another process runs, and their symbols in it."""

import re
import sys
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from platform import libc_ver

from heapgraph.system.cpython import OLDEST_SUPPORTED_HEX
from heapgraph.system.elf.remote import RemoteLibrary
from heapgraph.system.procfs import executable_of
from heapgraph.system.remote import RemoteMemory

SYSTEM_LIBRARY = re.compile(r".*/(libc|libpthread|libm|libdl|ld)[.-][^/]*")
GLIBC_RELEASE = re.compile(rb"GLIBC_2\.(\d+)")  # in the name of a version of its symbols
ONLY_WITHOUT_GIL = "_Py_MergeZeroLocalRefcount"


class NotSupportedPython(Exception):
    """The process runs another program, or too old a Python. The argument is the program's path."""


class OtherPython(Exception):
    """The process runs another minor version than this one. The arguments: it, and the program."""


class OtherBuild(Exception):
    """No heapgraph that is built like this one can run in the process. The argument says why."""


def _newest_glibc_in(text: bytes) -> int:
    return max(map(int, GLIBC_RELEASE.findall(text)), default=0)


@cache
def _glibc_needed() -> int:
    """Return the minor release of glibc that our native modules need; 0 for another libc."""
    modules = Path(__file__).parents[1].rglob(f"*{EXTENSION_SUFFIXES[0]}")
    return max(_newest_glibc_in(path.read_bytes()) for path in modules) if libc_ver()[0] else 0


class RemoteRuntime:
    """The interpreter and the system's libraries, as another process has loaded them."""

    def __init__(self, target: RemoteMemory) -> None:
        self._target, self._program = target, executable_of(target.pid)
        self.libraries = [
            library
            for code in target.mappings
            if code.path == self._program
            or "/libpython" in code.path
            or SYSTEM_LIBRARY.match(code.path)
            if (library := RemoteLibrary.of_code(target, code))
        ]

    def symbol(self, name: str) -> int:
        """Return the address of an exported symbol, or 0."""
        return next(filter(None, (each.symbol(name) for each in self.libraries)), 0)

    def check(self) -> None:
        """Raise one of this module's exceptions, unless the process could load our native code."""
        address = self.symbol("Py_Version")
        version = int.from_bytes(self._target.read(address, 4), "little") if address else 0
        if version < OLDEST_SUPPORTED_HEX:
            raise NotSupportedPython(self._program)
        if self.symbol(ONLY_WITHOUT_GIL):
            raise OtherBuild("it is a free-threaded Python, which heapgraph cannot read")
        self._check_libc()
        if version >> 16 != sys.hexversion >> 16:
            raise OtherPython(f"{version >> 24}.{version >> 16 & 255}", self._program)

    def _check_libc(self) -> None:
        glibc = [each for each in self.libraries if each.symbol("gnu_get_libc_version")]
        found, needed = _newest_glibc_in(glibc[0].strings()) if glibc else 0, _glibc_needed()
        inside = "install heapgraph in its environment, and run the command there"
        if bool(found) != bool(needed):
            theirs, ours = ("glibc", "musl") if found else ("another, such as musl", "glibc")
            raise OtherBuild(f"its C library is {theirs}, and this heapgraph's is {ours}; {inside}")
        if found < needed:
            raise OtherBuild(
                f"it has glibc 2.{found}, and this heapgraph was built for 2.{needed}; "
                f"use a wheel of `make wheels`, or {inside}"
            )
