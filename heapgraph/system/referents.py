"""Reads what a live object or a running frame refers to, without running the program's code."""

from __future__ import annotations

import collections
import gc
import types

from heapgraph.system._process import frame_variables
from heapgraph.system.cpython import innermost_frames
from heapgraph.system.introspect import builtin_attribute, is_a, namespace_of, stored_attribute

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SEQUENCES: tuple[Any, ...] = (list, tuple, collections.deque)


def running_variables(function: str) -> list[list[tuple[str, object]]]:
    """List the variables of each running call, on any thread, of the function with this name."""
    found, frames = [], innermost_frames()
    while frames:  # none may be left in a variable, since this call's is among them
        frame: types.FrameType | None = frames.pop()
        while frame is not None:
            if frame.f_code.co_qualname == function:
                found.append(frame_variables(frame, with_borrowed=True))
            frame = frame.f_back
    return found


def sequence_items(thing: object) -> list[object] | None:
    """Copy the items of a list, a tuple or a deque; return None for any other object."""
    base = next((base for base in SEQUENCES if is_a(thing, base)), None)
    return None if base is None else list(base.__iter__(thing))


def referents(thing: object) -> list[object]:
    """List what the collector sees an object refer to, and a dict's keys whatever their type."""
    found = gc.get_referents(thing)
    if is_a(thing, dict):
        mapping: Any = thing
        found += dict.keys(mapping)
    return found


def plain_attribute(thing: object, name: str, otherwise: object) -> object:
    """Read an attribute that an instance stores; give `otherwise` if a class could compute it."""
    for base in builtin_attribute(type(thing), type, "__mro__"):
        found = namespace_of(base).get(name)
        if found is not None and type(found) is not types.MemberDescriptorType:
            return otherwise
    return stored_attribute(thing, name)
