from collections.abc import Callable
from types import ModuleType
from typing import Any, Concatenate, ParamSpec, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])
_P = ParamSpec("_P")
_R = TypeVar("_R")

RESIDENT: dict[str, ModuleType]

class Hidden:
    """Base of heapgraph's own data, which a snapshot hides along with all that only it holds.

    An instance must therefore never hold an object of the user's.
    """

    __slots__ = ()

class Suspension:
    def __call__(self, function: Callable[..., _R], /, *arguments: object) -> _R:
        """Call the user's function outside the guard, with the thread's settings restored."""

class Guarded:
    """The real type of a guarded function."""

def guarded(function: _F) -> _F:
    """Wrap a function so that no library traces or compiles it while it runs."""

def guarded_with_exit(function: Callable[Concatenate[Suspension, _P], _R]) -> Callable[_P, _R]:
    """Guard a function that calls user code, and pass it a `Suspension` as its first argument."""

def guard_members(cls: type) -> None:
    """Put the public and special methods, and the properties, of a class behind the guard."""

def declare_setting(module: str, getter: str | None, setter: str) -> None:
    """Have the guard turn off a setting of the thread, once `module` is imported.

    The getter and the setter are dotted paths in the module, and must be written in C. The value
    None means off. Without a getter, the setter returns the value that it replaced.
    """

def declare_mark(name: str, value: object) -> None:
    """Give all guarded functions an attribute, such as one that tells a compiler to keep out."""
