"""The answer of `by_module()`."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from heapgraph._wording import format_size, shorten
from heapgraph.results.base import Lazy, Listing, ListingDetails, Result

OTHER = "other"  # the role of memory that is no part of a model's training


@dataclass(frozen=True, eq=False, repr=False)
class ModuleMemory(Result):
    """The memory of one `nn.Module` and its submodules, in `bytes_by_role`.

    `name` is its model's path, then its name in `named_modules()`. `inferred` is true if some of
    its activations were not recorded, but assigned to it from their autograd graph.
    """

    name: str
    type_name: str
    bytes_by_role: dict[str, int]
    inferred: bool

    def __repr__(self) -> str:
        total = format_size(sum(self.bytes_by_role.values()))
        return f"<ModuleMemory {shorten(self.name, 50)}: {total}>"

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "type_name": self.type_name,
            "bytes_by_role": dict(self.bytes_by_role),
            "inferred": self.inferred,
        }


class ModuleRow(NamedTuple):
    """A row of the table of modules: one module, or several identical layers together."""

    name: str  # a model's path, or a module's place in its model: "layers[*].mlp"
    own_name: str  # what that adds to its parent's: ".mlp"
    type_name: str
    parent: int  # an earlier row, or -1
    members: tuple[int, ...]  # positions in the tree of all modules
    bytes_by_role: dict[str, int]

    @property
    def nbytes(self) -> int:
        return sum(self.bytes_by_role.values())


@dataclass(frozen=True)
class ModuleListDetails(ListingDetails):
    rows: Lazy[list[ModuleRow]]
    outside: dict[str, int]  # the bytes that belong to no module, by role
    is_inferred: bool
    has_recording: bool  # of some allocations

    def total_by_role(self, rows: list[ModuleRow]) -> Counter[str]:
        """Sum the bytes of the models among `rows`, and those that belong to no module."""
        models = (Counter(row.bytes_by_role) for row in rows if row.parent < 0)
        return sum(models, Counter(self.outside))


class ModuleList(Listing[ModuleMemory]):
    """Modules in the order of `named_modules()`, the largest model first."""

    _details_: ModuleListDetails

    def __init__(
        self,
        length: int,
        make: Callable[[int], ModuleMemory],
        *,
        rows: Lazy[list[ModuleRow]],
        outside: dict[str, int],
        is_inferred: bool,
        has_recording: bool,
    ) -> None:
        super().__init__(length, make, "module")
        self._details_ = ModuleListDetails("module", rows, outside, is_inferred, has_recording)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"outside_modules": dict(self._details_.outside)}
