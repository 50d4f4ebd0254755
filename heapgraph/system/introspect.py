"""Reads modules, classes and attributes without running any of the program's code.

`getattr`, `isinstance` and `vars` can all call a hook of the object's, or wake a lazy module.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_module_namespace = vars(type(sys))["__dict__"].__get__


def is_a(thing: object, base: type) -> bool:
    """Test as `isinstance` does, but without asking the object or a metaclass."""
    return type.__subclasscheck__(base, type(thing))


def builtin_attribute(thing: object, base: type, name: str) -> Any:
    """Read an attribute with the getter of a built-in base class, whatever a subclass overrides."""
    return vars(base)[name].__get__(thing)


def namespace_of(thing: object) -> Any:
    """Return the `__dict__` of a module, a class or an instance; an empty one if it has none."""
    if is_a(thing, type(sys)):
        return _module_namespace(thing) or {}
    if is_a(thing, type):
        return builtin_attribute(thing, type, "__dict__")
    try:
        return object.__getattribute__(thing, "__dict__")
    except AttributeError:
        return {}


def stored_attribute(thing: object, name: str) -> Any:
    """Read an instance's attribute without calling `__getattr__` or `__getattribute__`; else None.

    Unlike `namespace_of`, this makes no dict for an instance that has none yet.
    """
    try:
        return object.__getattribute__(thing, name)
    except AttributeError:
        return None


def member(module: str, name: str, *attributes: str) -> Any:
    """Return a global of an imported module, or an attribute under it; None if there is none."""
    found = sys.modules.get(module)
    found = namespace_of(found).get(name) if is_a(found, type(sys)) else None
    for attribute in attributes:
        if is_a(found, type):
            found = namespace_of(found).get(attribute)
        else:
            found = stored_attribute(found, attribute)
    return found


def member_type(module: str, name: str) -> type | None:
    """Return a class of an imported module, or None if there is none by that name."""
    found = member(module, name)
    return found if is_a(found, type) else None
