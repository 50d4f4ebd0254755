"""The interface between heapgraph and an array library.

An `Adapter` stands for a library for the life of the process. It makes a `Reader` for each capture,
which makes the `Finder` that a live snapshot keeps. Only the abstract methods are needed for every
entry point to work; the others make answers quicker or fuller.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import numpy as np

from heapgraph._guard import Hidden
from heapgraph.capture.findings import Findings
from heapgraph.capture.native.known import KnownObjects
from heapgraph.capture.plan import Mode
from heapgraph.capture.python.untracked import PythonReferences
from heapgraph.capture.steps import StepListener, Trace
from heapgraph.capture.walked import TraitRule, WalkedHeap
from heapgraph.graph.arrays import FailedRequest
from heapgraph.graph.schema import Array
from heapgraph.system.cpython import is_being_imported
from heapgraph.system.fork import Attempt
from heapgraph.system.structs.dlpack import DlpackExport

ContextFactory = Callable[[], AbstractContextManager[object]]


class ReadAgain(Exception):
    """A reader has failed half-way, and will read in another way if it is given new findings.

    The message says why. It is then too late for a child, and no reader may raise this twice.
    """


class Finder(Hidden):
    """Identifies a library's live objects after the capture, without keeping them alive."""

    def find(self, thing: object) -> int | None:
        """Return an object's node, or None to match it by address. May raise NotInSnapshotError."""
        return None

    def pinned(self) -> Array:
        """Return the memory keys that no new storage can have while this finder lives."""
        return np.empty(0, np.int64)


class Reader(ABC):
    """Reads one library's objects for one capture. Its methods are called in this order.

    No method may run the user's code or import anything. Those from `read_allocators` to `account`
    run where `walked.mode` says, which is usually a forked child.
    """

    name: str
    version: str
    part_dicts: tuple[str, ...] = ()  # a model's attributes that hold its own parts by name

    @abstractmethod
    def rules(self) -> list[TraitRule]:
        """Return the traits of the library's types. Trait.INSPECT shows their instances to it."""

    def worker_name(self) -> str:
        """Return a name for this process if the library has started it as a worker, else ""."""
        return ""

    def begin(self) -> None:
        """Start any work that can go on during the walk. It is called in the user's process."""
        return

    def prepare(self, walked: WalkedHeap, attempt: Attempt | None) -> None:
        """Do any slow set-up. A child calls it again, with its attempt, before it reads."""
        return

    def survey(self, walked: WalkedHeap) -> bool:
        """Pin what the finder will need, and return whether reading needs a child.

        It is called in the user's process, and may touch nothing that another thread can free.
        """
        return False

    def has_allocators(self) -> bool:
        """Return whether a device is in use whose allocator can be asked. It initialises none."""
        return False

    def read_allocators(self, mode: Mode, *, briefly: bool) -> None:
        """Ask the devices' allocators for their state. It may wait for their locks.

        `briefly` means that asking in full has not ended, so that totals will have to do.
        """
        return

    def discard_data(self) -> None:
        """Give up the pages of any data that is quick to find, in a child that has yet to walk."""
        return

    def why_no_search(self) -> str | None:
        """Return why this reader rules out a search of native memory, or None if it does not."""
        return None

    @abstractmethod
    def read(self, walked: WalkedHeap, findings: Findings, references: PythonReferences) -> None:
        """Add the library's tensors, their memory and their references to the findings.

        If those have evidence of unknown holders, this and the next three methods are called
        again, with new findings, in `Mode.SEARCH`.
        """

    def link_export(self, export: DlpackExport, holders: Sequence[int], name: str) -> bool:
        """Add edges from a DLPack export's holders to its tensor; False if it is not ours."""
        return False

    def finish(self, findings: Findings, known: KnownObjects) -> None:
        """Check use counts against the holders that were found, and tell a search what is known."""
        return

    def account(self, findings: Findings) -> None:
        """Add the allocators' figures. The search is over, and all memory is in the tables."""
        return

    def release(self) -> None:
        """Let go of what was read, and of the user's objects, whether or not reading succeeded."""
        return

    def finder(self, findings: Findings, storages: Array) -> Finder:
        """Make the finder for a live snapshot. `storages` has the node of each found range."""
        return Finder()


class TracingSetting(NamedTuple):
    """A library's switch that would trace or compile heapgraph's code. See `_guard.pyi`."""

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
        """Hear that the allocator is about to raise. Native code may yet catch that, and go on.

        `request` has the fields of a `FailedRequest`.
        """

    def error_raised(self, error: BaseException) -> None:
        """Hear that the failure has become a Python exception."""


class ProcessGroup(Protocol):
    """The processes of a distributed job, as far as comparing them needs."""

    rank: int

    def gather(self, value: object) -> list[Any] | None:
        """Send a value to the first rank, which gets every member's. The others get None."""


class Adapter(ABC):
    """One array library. It never imports the library, but waits for the program to."""

    module: str  # the name that the library is imported by
    settings: tuple[TracingSetting, ...] = ()
    marks: Mapping[str, object] = MappingProxyType({})  # attributes for heapgraph's entry points

    def is_being_imported(self) -> bool:
        return is_being_imported(sys.modules.get(self.module))

    @abstractmethod
    def reader(self) -> Reader | None:
        """Make a reader for one capture, or return None if the library is not imported."""

    def device_types(self) -> list[str]:
        """Return the device types that this process has added, and `heapgraph.libraries` lacks."""
        return []

    def bound_freed(self, objects: list[Any]) -> dict[int, UpperBound]:
        """Bound the memory that each of some garbage objects frees, given that all are freed.

        The bounds are by position, and an object without one costs the cycle watcher a snapshot.
        It runs inside the collector, so it may take no lock.
        """
        return {}

    def keep_history(self, devices: Sequence[str | None]) -> None:
        """Have the allocators of these devices (None for all) record stacks, and of no others."""
        return

    def record_allocations(self) -> AbstractContextManager[object] | None:
        """Return a context manager that records the stack of each new storage, if there is one."""
        return None

    def tracer(self, trace: Trace, listener: StepListener) -> ContextFactory | None:
        """Return a factory of context managers that record operators and storages in a trace."""
        return None

    def is_out_of_memory(self, error: BaseException) -> bool:
        return False

    def failed_request(self, error: BaseException) -> FailedRequest | None:
        """Describe the allocation that an out-of-memory error is about, if the error says."""
        return None

    def observe_out_of_memory(self, listener: OutOfMemoryListener) -> Callable[[], None]:
        """Tell the listener of failures as they happen. Returns a function that ends that."""
        return lambda: None

    def process_group(self, members: object) -> ProcessGroup | None:
        """Wrap a process group, or the default one for None. Returns None if none is started."""
        return None
