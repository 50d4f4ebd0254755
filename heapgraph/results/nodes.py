"""Objects and the references between them. A node is one row of a snapshot's tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from heapgraph.graph.labels import TensorType
from heapgraph.graph.schema import Array
from heapgraph.graph.search import ids
from heapgraph.results.base import Result, details_of
from heapgraph.results.host import Mapped


class Description(NamedTuple):
    """What an object is, in two parts: "Tensor" and "float32[3]", or "list" and "2 items"."""

    kind: str
    detail: str
    is_amount: bool  # the detail is a length or a size

    def __str__(self) -> str:
        return f"{self.kind}{',' if self.is_amount else ''} {self.detail}".rstrip()


class NodeTable(Protocol):
    """Looks up the fields of a snapshot's nodes by id. Tables of the same snapshot are equal."""

    def type_name(self, node: int) -> str: ...
    def label(self, node: int) -> str: ...
    def description(self, node: int) -> Description: ...
    def size(self, node: int) -> int: ...
    def referrers(self, node: int) -> Sequence["Reference"]: ...
    def referents(self, node: int) -> Sequence["Reference"]: ...
    def stored_at(self, edge: int) -> tuple[str, ...]: ...
    def called_from(self, edge: int) -> tuple[str, ...]: ...
    def device(self, tensor_or_storage: int) -> str: ...
    def tensor_type(self, tensor: int) -> TensorType: ...
    def nbytes(self, storage: int) -> int: ...
    def mapped(self, storages: Array) -> list[Mapped]: ...
    def tensors(self, storage: int) -> Sequence["Node"]: ...
    def allocation_stack(self, storage: int) -> tuple[str, ...]: ...


class Node(Result):
    """One object of a snapshot. It does not keep the object alive."""

    __slots__ = ("_details_", "id")

    def __init__(self, table: NodeTable, node: int) -> None:
        self._details_, self.id = table, int(node)

    @property
    def type_name(self) -> str:
        return self._details_.type_name(self.id)

    @property
    def label(self) -> str:
        """A name, a frame's place, a container's length, or a tensor's dtype and shape."""
        return self._details_.label(self.id)

    @property
    def size(self) -> int:
        """The bytes of the object alone, with any part in C++, but without what it refers to."""
        return self._details_.size(self.id)

    @property
    def referrers(self) -> Sequence["Reference"]:
        """The references that point to this object."""
        return self._details_.referrers(self.id)

    @property
    def referents(self) -> Sequence["Reference"]:
        """The references that this object holds."""
        return self._details_.referents(self.id)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and other.id == self.id and other._details_ == self._details_

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<{description_of(self)} #{self.id}>"

    def to_dict(self) -> dict[str, Any]:
        return brief_dict(self)


def description_of(node: Node) -> Description:
    return details_of(node).description(node.id)


def brief_dict(node: Node) -> dict[str, Any]:
    """Return a dict of the fields that every node has, without a tensor's or a storage's own."""
    return {"id": node.id, "type_name": node.type_name, "label": node.label, "size": node.size}


class Tensor(Node):
    """A tensor, whether or not it has a Python object. Its storage owns the bytes."""

    __slots__ = ()

    @property
    def device(self) -> str:
        return self._details_.device(self.id)

    @property
    def dtype(self) -> str:
        return self._details_.tensor_type(self.id).dtype

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The tensor's sizes; None if they are ragged, symbolic, or known only to user code."""
        return self._details_.tensor_type(self.id).shape

    def to_dict(self) -> dict[str, Any]:
        shape = None if self.shape is None else list(self.shape)
        return brief_dict(self) | {"device": self.device, "dtype": self.dtype, "shape": shape}


class Storage(Node):
    """A buffer of a device. Tensors and arrays whose memory overlaps share one."""

    __slots__ = ()

    @property
    def device(self) -> str:
        return self._details_.device(self.id)

    @property
    def nbytes(self) -> int:
        return self._details_.nbytes(self.id)

    @property
    def tensors(self) -> Sequence[Node]:
        """The tensors and numpy arrays that use this buffer directly."""
        return self._details_.tensors(self.id)

    @property
    def allocation_stack(self) -> tuple[str, ...]:
        """The stack that allocated it, as "file:line in function", outermost first; or empty."""
        return self._details_.allocation_stack(self.id)

    def __repr__(self) -> str:
        return f"<Storage {self.label} #{self.id}>"

    def to_dict(self) -> dict[str, Any]:
        return brief_dict(self) | {
            "device": self.device,
            "nbytes": self.nbytes,
            "tensors": [tensor.id for tensor in self.tensors],
            "allocation_stack": list(self.allocation_stack),
            "mapped": next((each._asdict() for each in self._details_.mapped(ids(self.id))), None),
        }


class Syntax(Enum):
    """How Python spells a reference after the object that holds it."""

    ATTRIBUTE = auto()  # .name
    SUBSCRIPT = auto()  # [key]
    NONE = auto()  # it cannot, as for a closure's variable

    @property
    def separator(self) -> str:
        """The text that joins a reference's name to what is before it in a path."""
        return " > " if self is Syntax.NONE else ""


@dataclass(frozen=True)
class ReferenceDetails:
    edge: int  # that dropping the reference removes; if unconfirmed, -1 - its row among the guesses
    syntax: Syntax = Syntax.NONE


@dataclass(frozen=True, eq=False, repr=False)
class Reference(Result):
    """`source` holds `target` under `name`: `.attribute`, `[3]`, `['key']` or a variable."""

    source: Node
    name: str
    target: Node
    _details_: ReferenceDetails

    @property
    def confirmed(self) -> bool:
        """Whether the reference is certain. Only `referrers` and `referents` list guesses."""
        return self._details_.edge >= 0

    @property
    def stored_at(self) -> tuple[str, ...]:
        """Up to three lines of code that may have stored this reference, likeliest first.

        Each reads "file:line in function", and one of an installed package ends in its version.
        There is none where any would be a guess.
        """
        return details_of(self.source).stored_at(self._details_.edge) if self.confirmed else ()

    @property
    def called_from(self) -> tuple[str, ...]:
        """Up to three calls that led to the first line of `stored_at`, written in the same way.

        They are those that passed it the value, or that called into its library.
        """
        return details_of(self.source).called_from(self._details_.edge) if self.confirmed else ()

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Reference)
            and details_of(other) == self._details_
            and details_of(other.source) == details_of(self.source)
        )

    def __hash__(self) -> int:
        return hash(self._details_.edge)

    def __repr__(self) -> str:
        return f"<Reference {self.name} of {self.source.type_name} to {self.target.type_name}>"

    def to_dict(self) -> dict[str, Any]:
        lines = {"stored_at": list(self.stored_at), "called_from": list(self.called_from)}
        return brief_reference(self) | lines


def brief_reference(reference: Reference) -> dict[str, Any]:
    """Return a dict of a reference's fields, without its lines, which are slow to find."""
    return {
        "source": brief_dict(reference.source),
        "name": reference.name,
        "target": brief_dict(reference.target),
        "confirmed": reference.confirmed,
    }
