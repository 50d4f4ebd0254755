"""Knows the processes that a fork would harm."""

import os
import sys

from heapgraph.system._process import environment_variable
from heapgraph.system.procfs import initial_variable, read_maps

LINUX_RELEASE = os.uname().release if sys.platform == "linux" else ""
FIRST_SAFE_LINUX = (5, 13)  # which copies pinned pages for the child, and leaves the parent its own
SAFETY_VARIABLES = ("RDMAV_FORK_SAFE", "IBV_FORK_SAFE")
EFA_IS_UNSAFE = (
    "a fork could corrupt the memory of libfabric's EFA provider on Linux before 5.13, unless the "
    "job is started with FI_EFA_FORK_SAFE=1"
)


def _linux_release() -> tuple[int, ...]:
    numbers = LINUX_RELEASE.replace("-", ".").split(".")[:2]
    return tuple(int(number) for number in numbers if number.isdecimal())


def why_fork_is_unsafe(pid: int | None = None) -> str | None:
    """Return why this process or another must not be forked, or None if it may be.

    After a fork, the job gets a copy of each page that it writes to, while a network card goes on
    using the original. libfabric aborts in `fork()` for that reason, but sees no bare clone.
    """
    if sys.platform != "linux" or _linux_release() >= FIRST_SAFE_LINUX:
        return None

    def variable(name: str) -> str:
        return environment_variable(name) if pid is None else initial_variable(pid, name)

    is_asked_for = variable("FI_EFA_FORK_SAFE").lower() in ("1", "true", "yes", "on")
    if is_asked_for or any(map(variable, SAFETY_VARIABLES)):
        return None
    mapped = read_maps(pid or "self")
    has_provider = b"/libefa" in mapped or "efa" in variable("FI_PROVIDER").split(",")
    return EFA_IS_UNSAFE if has_provider and b"/libfabric" in mapped else None
