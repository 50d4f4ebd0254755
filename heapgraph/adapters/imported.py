"""Looks into the modules that the program has imported, without importing or waking any."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_namespace_of = vars(type(sys))["__dict__"].__get__


def member(module: str, name: str) -> Any:
    """None if the module has not been imported, or has no such global."""
    found = sys.modules.get(module)
    return _namespace_of(found).get(name) if issubclass(type(found), type(sys)) else None


def member_type(module: str, name: str) -> type | None:
    found = member(module, name)
    return found if issubclass(type(found), type) else None
