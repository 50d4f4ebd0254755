"""The seam between heapgraph and an array library.

An `Adapter` stands for a library for the life of the process. It makes a `Reader` for each capture,
which makes the `Finder` that a live snapshot keeps. Only the abstract methods are needed for every
entry point to work; the others make answers quicker or fuller.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from types import MappingProxyType, ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np

from heapgraph._guard import Hidden
from heapgraph.capture.attempts import Attempt
from heapgraph.capture.dlpack import Export
from heapgraph.capture.findings import Findings
from heapgraph.capture.native.known import KnownObjects
from heapgraph.capture.steps import StepListener, Trace
from heapgraph.capture.untracked import PythonReferences
from heapgraph.capture.walked import TraitRule, Walked
from heapgraph.graph.arrays import FailedRequest
from heapgraph.graph.schema import Array

Block = Callable[[], AbstractContextManager[object]]


class ReadAgain(Exception):
    """A reader has failed half-way, and will read in another way if it is given new findings."""


class Finder(Hidden):
    """Identifies a library's live objects after the capture, without keeping them alive."""

    def find(self, thing: object) -> int | None:
        """The object's node, or None to match it by its address. May raise NotInSnapshotError."""
        return None

    def pinned(self) -> Array:
        """The values of `Memory.key` that no new storage can have while this finder lives."""
        return np.empty(0, np.int64)


class Reader(ABC):
    """Reads one library's objects for one capture. Its methods are called in this order.

    No method may run the user's code or import anything. Those from `read_allocators` to `account`
    run in a forked child whenever `survey` asks for one, a device is in use, or the process has
    other threads.
    """

    name: str
    version: str
    part_dicts: tuple[str, ...] = ()  # a model's attributes that hold its own parts by name

    @abstractmethod
    def rules(self) -> list[TraitRule]:
        """The traits of the library's types. It is shown the instances with Trait.INSPECT."""

    def worker_name(self) -> str:
        """What to call this process, if the library has started it as a worker."""
        return ""

    def begin(self) -> None:
        """In the user's process, before the walk: start what can go on beside it."""
        return

    def prepare(self, walked: Walked, attempt: Attempt | None) -> None:
        """Do any slow set-up. A child calls it again, with its attempt, before it reads."""
        return

    def survey(self, walked: Walked) -> bool:
        """In the user's process: pin what the finder will need, and say if reading needs a child.

        It may touch nothing that another thread can free.
        """
        return False

    def has_allocators(self) -> bool:
        """Whether a device is in use whose allocator can be asked. Initialises none."""
        return False

    def read_allocators(self, *, in_child: bool, briefly: bool) -> None:
        """Ask the devices' allocators for their state. It may wait for their locks.

        `briefly` means that asking in full has not ended, so that totals will have to do.
        """
        return

    def discard_data(self) -> None:
        """In a child that has yet to walk: give up the pages of the data that is quick to find."""
        return

    def why_no_search(self) -> str | None:
        """Why native memory cannot be searched beside this reader, if it cannot."""
        return None

    @abstractmethod
    def read(self, walked: Walked, findings: Findings, references: PythonReferences) -> None:
        """Add the library's tensors, their memory and their references to the findings.

        If those have evidence of unknown holders, this and the next three methods are called
        again, with new findings and a thorough `walked`.
        """

    def link_export(self, export: Export, holders: Sequence[int], name: str) -> bool:
        """If the library made this DLPack export, add edges from its holders to what it keeps."""
        return False

    def finish(self, findings: Findings, known: KnownObjects) -> None:
        """Check use counts against the holders that were found, and tell a search what is known."""
        return

    def account(self, findings: Findings, known: KnownObjects) -> None:
        """Add the allocators' figures. The search is over, and all memory is in the tables."""
        return

    def release(self) -> None:
        """Let go of what was read, and of the user's objects, whether or not reading succeeded."""
        return

    def finder(self, findings: Findings, storages: Array) -> Finder:
        """In the user's process, once the findings' ranges have become these storage nodes."""
        return Finder()


class Setting(NamedTuple):
    """State of a thread that would trace or compile heapgraph's code. See `_guard.pyi`."""

    module: str
    getter: str | None
    setter: str


class UpperBound(NamedTuple):
    """The most memory that freeing an object could free."""

    device: str | None  # None: any
    nbytes: int


NOTHING, ANYTHING = UpperBound(None, 0), UpperBound(None, 2**62)


class OutOfMemoryListener(Protocol):
    """Hears of a device's failures to allocate, on the thread that fails."""

    def allocation_failed(self, request: tuple[Any, ...] | None = None) -> None:
        """The allocator is about to raise. Native code may yet catch that, and go on.

        `request` has the fields of a `FailedRequest`.
        """

    def error_raised(self, error: BaseException) -> None:
        """The failure has become a Python exception."""


class ProcessGroup(Protocol):
    """The processes of a distributed job, as far as comparing them needs."""

    rank: int

    def gather(self, value: object) -> list[Any] | None:
        """Every member's value on the group's first rank, and None on the others."""


class Adapter(ABC):
    """One array library. It never imports the library, but waits for the program to."""

    module: str  # the name that the library is imported by
    settings: tuple[Setting, ...] = ()
    marks: Mapping[str, object] = MappingProxyType({})  # attributes for heapgraph's entry points

    def is_being_imported(self) -> bool:
        module = sys.modules.get(self.module)
        spec = vars(module).get("__spec__") if type(module) is ModuleType else None
        return bool(getattr(spec, "_initializing", False))

    @abstractmethod
    def reader(self) -> Reader | None:
        """A reader for one capture, or None if the program has not imported the library."""

    def device_types(self) -> list[str]:
        """The types of device that this process has added, which `heapgraph.libraries` lacks."""
        return []

    def bound_freed(self, objects: list[Any]) -> dict[int, UpperBound]:
        """For the cycle watcher: a bound for some of these objects, by position, if all are freed.

        It runs inside the collector, so it may take no lock. An object without a bound costs the
        watcher a snapshot.
        """
        return {}

    def keep_history(self, devices: Sequence[str | None]) -> None:
        """Have the allocators of these devices (None for all) record stacks, and of no others."""
        return

    def record_allocations(self) -> AbstractContextManager[object] | None:
        """A block in which the stack of each new storage is remembered, for `Memory.stack`."""
        return None

    def tracer(self, trace: Trace, listener: StepListener) -> Block | None:
        """Makes blocks whose operators fill in the trace, and whose allocations are recorded."""
        return None

    def is_out_of_memory(self, error: BaseException) -> bool:
        return False

    def failed_request(self, error: BaseException) -> FailedRequest | None:
        """What an out-of-memory error says of the allocation that failed."""
        return None

    def observe_out_of_memory(self, listener: OutOfMemoryListener) -> Callable[[], None]:
        """Tell the listener of failures as they happen. Returns a function that ends that."""
        return lambda: None

    def process_group(self, members: object) -> ProcessGroup | None:
        """The given group, or the default one for None, if the library has started any."""
        return None
