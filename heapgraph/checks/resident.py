"""The resident memory of this process."""

from heapgraph.system.glibc.arenas import trim
from heapgraph.system.procfs import resident_total


def resident_bytes() -> int | None:
    """Return this process's resident bytes, or None if the system does not say.

    glibc first hands back its free pages. They would pass for a leak, or hide one that reuses them.
    """
    trim()
    return resident_total() or None
