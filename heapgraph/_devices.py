"""The `device` option: the one place where a device's name is read and matched."""

import inspect
import re
import warnings
from collections.abc import Callable, Iterable

from heapgraph.libraries.registry import TABLES

WELL_FORMED = re.compile(r"[a-z][a-z0-9_]*(:\d+)?")
PINNED = "cpu:pinned"  # the allocator of page-locked host memory
# From each adapter: the types of device that only this process has, beyond those of the tables.
LIVE_DEVICE_TYPES: list[Callable[[], Iterable[str]]] = []


def normalise_device(device: object) -> str | None:
    """Spell a string or a `torch.device` as snapshots do. None, for all devices, stays None."""
    if device is None:
        return None
    if not isinstance(device, str) and type(device).__name__ != "device":
        raise TypeError(f"device must be a string or a torch.device, not a {type(device).__name__}")
    name = str(device).lower()
    return "cpu" if name == "cpu:0" else name


def device_matches(device: str, wanted: str | None) -> bool:
    """Return whether `wanted` names this device, or its type (as "cuda" does), or is None."""
    if wanted is None:
        return True
    device = device.lower()
    return wanted.lower() in (device, device.partition(":")[0])


def device_in(device: object, known: Iterable[str]) -> str | None:
    """Normalise the `device` argument of a query on a snapshot that has the `known` devices.

    Warn of a name that could match in no snapshot, since an empty result would pass for an answer.
    """
    name = normalise_device(device)
    if name is not None and not _is_possible_device(name, known):
        warnings.warn(
            f"heapgraph: no device is called {str(device)!r}, so nothing will match it. "
            "Use a name such as 'cpu', 'cuda' or 'cuda:0'.",
            stacklevel=_users_stacklevel(),
        )
    return name


def checked_device_name(device: object) -> str | None:
    """Normalise the `device` argument of a function that is called before any snapshot exists.

    Raise ValueError for a malformed name, and warn of one that is well formed but unknown.
    """
    name = normalise_device(device)
    if name is not None and (name.partition(":")[0] == "gpu" or not WELL_FORMED.fullmatch(name)):
        raise ValueError(
            f"device must be a name such as 'cpu', 'cuda' or 'cuda:0', not {str(device)!r}"
        )
    return device_in(device, ())


def _is_possible_device(name: str, known: Iterable[str]) -> bool:
    """Return whether a device name is well formed, and of a type that a library or `known` has."""
    kind, colon, index = name.partition(":")
    if colon and (kind == "cpu" or not re.fullmatch(r"0|[1-9][0-9]*", index)):
        return False
    return (
        any(kind in table.device_types for table in TABLES)
        or any(device_matches(device, kind) for device in known)
        or any(kind in map(str.lower, ask()) for ask in LIVE_DEVICE_TYPES)
    )


def _users_stacklevel() -> int:
    """Return the `stacklevel` that points a warning at the first frame outside heapgraph."""
    frame, level = inspect.currentframe(), 0
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] == "heapgraph":
        frame, level = frame.f_back, level + 1
    return level
