"""The resident memory of this process."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable


@functools.cache
def _trim() -> Callable[[int], int] | None:
    return getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def resident_bytes() -> int | None:
    """Without /proc it is the peak so far, and on Windows it is unknown.

    glibc first hands back its free pages. They would pass for a leak, or hide one that reuses them.
    """
    if trim := _trim():
        trim(0)
    try:
        with open("/proc/self/statm", "rb") as stream:
            return int(stream.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        if sys.platform == "win32":
            return None
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
