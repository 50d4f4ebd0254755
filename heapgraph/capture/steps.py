"""The trace of a step: its operators in order, and the lifetimes of the storages that they use.

Time is counted in operators. Nothing here keeps an object of the user's alive.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple, Protocol

from heapgraph._guard import Hidden
from heapgraph.graph.schema import Phase

NEVER = 2**62


class StackEntry(NamedTuple):
    """One frame of a stack."""

    file: str
    line: int
    function: str  # its qualified name
    code: "weakref.ref[CodeType]"


@dataclass(frozen=True, slots=True, eq=False)
class CallStack:
    """The Python calls that were in progress when an operator ran."""

    text: str  # lines of "file:line in function", outermost first
    calls: tuple[StackEntry, ...]  # innermost first, as far out as the step
    watchers: "list[weakref.ref[CodeType]]"  # which tell a cache when any of its code is gone


class OperatorSite(NamedTuple):
    """Where an operator was called."""

    operator: str  # with its overload, after a dot
    stack: CallStack
    modules: "tuple[weakref.ref[Any], ...]"  # those that were running, innermost first
    phase: str

    @property
    def operator_name(self) -> str:
        return self.operator.partition(".")[0]

    def module_addresses(self) -> tuple[int, ...]:
        """Return the `id()` of each of the running modules that is still alive."""
        return tuple(id(module) for each in self.modules if (module := each()) is not None)


class StorageLifetime(weakref.ref[Any]):
    """One storage. It is alive from the operator `born` up to, and without, the operator `died`."""

    __slots__ = (
        *("address", "born", "device", "died", "is_made", "key", "last_named", "last_used"),
        *("nbytes", "position"),
    )

    key: int  # as `MemoryRange.key`
    device: str
    address: int
    nbytes: int
    born: int  # or, if no operator was seen to make it, the first that used it
    is_made: bool
    position: int  # among that operator's inputs or results
    died: int
    last_used: int
    last_named: int  # its last use outside a backward pass, and so by a line of Python


class MemoryStep(NamedTuple):
    """One operator's effect on the memory of one device."""

    time: int
    before: int
    after: int
    highest: int


@dataclass
class Trace(Hidden):
    """The operators of a step, and the storages that they have used.

    The levels count only those storages, so their changes are true but their totals are not.
    """

    sites: list[OperatorSite] = field(default_factory=list)
    lives: list[StorageLifetime] = field(default_factory=list)
    alive: dict[int, StorageLifetime] = field(default_factory=dict)  # by key
    levels: dict[str, int] = field(default_factory=dict)  # by device
    steps: dict[str, list[MemoryStep]] = field(default_factory=dict)  # by device
    measures_temporaries: bool = False  # the listener may turn this on
    unmeasured: dict[str, str] = field(default_factory=dict)  # why they were not, by device
    _ended: list[StorageLifetime] = field(default_factory=list)

    def begin(
        self, storage: Any, key: int, place: tuple[str, int, int], position: int
    ) -> StorageLifetime:
        """Start a storage's lifetime at this operator. `place` is its device, address and size."""
        life = self.alive[key] = StorageLifetime(
            storage, self._ended.append
        )  # a callback that is C code
        life.key, life.position, life.is_made = key, position, False
        life.device, life.address, life.nbytes = place[0], place[1], 0
        life.born = life.last_used = life.last_named = len(self.sites) - 1
        life.died = NEVER
        self.resize(life, *place[1:])
        self.lives.append(life)
        return life

    def resize(self, life: StorageLifetime, address: int, nbytes: int) -> None:
        """Record a storage's new address and size, and update its device's level."""
        self.levels[life.device] = self.levels.get(life.device, 0) + nbytes - life.nbytes
        life.address, life.nbytes = address, nbytes

    def use(self, life: StorageLifetime) -> None:
        """Note that the latest operator has used a storage."""
        life.last_used = len(self.sites) - 1
        if self.sites[-1].phase != Phase.BACKWARD:
            life.last_named = life.last_used

    def settle(self) -> None:
        """End the lifetimes of the storages that have been freed since the last call."""
        while self._ended:
            life = self._ended.pop()
            life.died = len(self.sites)
            self.levels[life.device] -= life.nbytes
            del self.alive[life.key]


class StepListener(Protocol):
    """Hears of each operator, on its thread. `look` runs a function where its operands show."""

    def before(self, time: int, look: "Look") -> None:
        """Hear that the operator at this time is about to run."""

    def after(self, time: int, look: "Look") -> None:
        """Hear that the operator at this time has run."""

    def ran_out(self, time: int, look: "Look", error: BaseException) -> None:
        """Hear that the operator at this time has run out of memory."""


class LookResult(NamedTuple):
    """The result of running a function at an operator, with a `Look`."""

    value: Any  # that the function returned
    forward: (
        OperatorSite | None
    )  # in a backward pass, the operator whose gradient is being computed


Look = Callable[[Callable[[], Any]], LookResult]
