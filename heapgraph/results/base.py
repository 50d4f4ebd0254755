"""The base classes of results, and the helpers that compute their fields on demand."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar, overload

from heapgraph._guard import Hidden, guard_members
from heapgraph._wording import counted

T = TypeVar("T")
D_co = TypeVar("D_co", covariant=True)


class Display:
    """The functions that render a result. `heapgraph.render` sets them, so no result imports it."""

    as_text: Callable[["Result"], str]
    as_html: Callable[["Result"], str]


DISPLAY = Display()


class Result(Hidden):
    """The base of every result. It prints as text, displays in Jupyter, and converts to a dict.

    Its public methods are entry points, so they are behind the guard.
    """

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        guard_members(cls)
        # IPython prefers a class's own __repr__ to an inherited _repr_pretty_.
        cls._repr_pretty_ = Result._repr_pretty_  # type: ignore[method-assign]

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as dicts, lists and scalars, ready for `json.dumps`."""
        raise NotImplementedError

    def __str__(self) -> str:
        return DISPLAY.as_text(self)

    def _repr_html_(self) -> str:
        return DISPLAY.as_html(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


guard_members(Result)


class HasDetails(Protocol[D_co]):
    @property
    def _details_(self) -> D_co: ...


def details_of(result: HasDetails[D_co]) -> D_co:
    """Return the fields of a result that heapgraph uses, but does not promise to users.

    A public name stays supported for ever, so a result keeps all others in one record.
    """
    return result._details_


class Lazy(Hidden, Generic[T]):
    """An expensive value. The first call computes it, and later calls return it again."""

    __slots__ = ("_compute", "_value")
    _value: T

    def __init__(self, compute: Callable[[], T]) -> None:
        self._compute: Callable[[], T] | None = compute

    def __call__(self) -> T:
        if (compute := self._compute) is not None:
            self._value = compute()
            self._compute = None
        return self._value


R = TypeVar("R", bound=Result)


@dataclass(frozen=True)
class ListingDetails:
    noun: str  # what to call one item


class Listing(Result, Sequence[R], Generic[R]):
    """A read-only list of results, each of which is built when it is accessed."""

    def __init__(self, length: int, make: Callable[[int], R], noun: str) -> None:
        self._length, self._make, self._details_ = length, make, ListingDetails(noun)

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> R: ...
    @overload
    def __getitem__(self, index: slice) -> list[R]: ...
    def __getitem__(self, index: int | slice) -> R | list[R]:
        if isinstance(index, slice):
            return [self._make(at) for at in range(self._length)[index]]
        if not -self._length <= index < self._length:
            items = counted(self._length, self._details_.noun)
            raise IndexError(f"index {index} is out of range for {items}")
        return self._make(index % self._length)

    def __iter__(self) -> Iterator[R]:
        return map(self.__getitem__, range(self._length))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Listing | list | tuple):
            return NotImplemented
        return len(self) == len(other) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{counted(self._length, self._details_.noun)}>"

    def to_dict(self) -> dict[str, Any]:
        return {"count": self._length, "items": [item.to_dict() for item in self]}
