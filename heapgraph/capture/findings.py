"""Collects what the readers and the search of native memory add to the walk's graph.

`Findings` are plain data, so that they can come back from a forked child.
"""

from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from heapgraph._failures import explain_with_place, must_raise
from heapgraph._wording import counted
from heapgraph.capture.tables import FINDINGS_TABLES
from heapgraph.graph.gpu_record import GpuPart, GpuRecord, GpuSource
from heapgraph.graph.labels import Position, TensorType
from heapgraph.graph.schema import Array, Kind, SearchOutcome
from heapgraph.graph.tables import table
from heapgraph.system.introspect import builtin_attribute

MAX_REASONS = 3  # listed for what could not be read


class Claim(IntEnum):
    """How an edge relates to its target's Python reference count."""

    NONE = 0
    COUNTED = 1  # it explains one count that the walk could not
    PRESUMED = 2  # the same, and the edge exists only if there is such a count


class NewNode(NamedTuple):
    """A node for something that the walk did not find, such as an object of C++."""

    type_address: int
    type_name: str
    type_module: str
    traits: int
    size: int = 0


def node_like(thing: object, traits: int, size: int = 0) -> NewNode:
    """Describe a new node that has the type of a live object."""
    kind = type(thing)
    name, module = (builtin_attribute(kind, type, each) for each in ("__qualname__", "__module__"))
    return NewNode(id(kind), name, module if type(module) is str else "", traits, size)


class Edge(NamedTuple):
    """A reference that the walk did not find, or found without a name."""

    source: int
    target: int
    kind: Kind
    name: str
    claim: Claim = Claim.NONE
    references: int = 1  # how many the source has to the target; traverse may report some


class TensorRecord(NamedTuple):
    """What is known about one tensor."""

    node: int
    device: str
    type: TensorType
    nbytes: int
    is_view: bool


@dataclass(slots=True)
class MemoryRange:
    """A range of bytes on a device, and its users. Ranges that overlap become one storage."""

    device: str
    address: int
    nbytes: int
    users: list[int] = field(default_factory=list)
    key: int = 0  # the library's identity for it, which a `Finder` can pin
    is_handle: bool = False  # the address only names a buffer, so only equal ones overlap
    borrowed: bool = False  # some other object is the one that frees it
    lenders: tuple[int, ...] = ()  # addresses, one of which may be that of what it borrows from
    inside: int = -1  # a node whose own size includes these bytes
    unexplained: bool = False  # it has a holder that was not found
    stack: str = ""
    is_plain: bool = False  # it is data, as numpy's is, and no tensor's


@dataclass(eq=False, repr=False)
class Findings:
    """The nodes, edges and memory to add to the walk's graph. New nodes start at `first_node`.

    A reader adds edges, tensors and memories one at a time to the lists, or many at once with
    `add_rows`. When all readers are done, the lists become rows too.
    """

    first_node: int
    edges: list[Edge] = field(default_factory=list)
    tensors: list[TensorRecord] = field(default_factory=list)
    memories: list[MemoryRange] = field(default_factory=list)
    explained: list[int] = field(default_factory=list)  # one count of each is the library's own
    unexplained: list[int] = field(default_factory=list)  # each has a holder that was not found
    leftovers: list[int] = field(default_factory=list)  # wrappers that only looking has made
    notes: list[str] = field(default_factory=list)
    allocators: dict[str, dict[str, int]] = field(default_factory=dict)
    untracked: dict[tuple[int, int], int] = field(default_factory=dict)  # nodes, by id and type
    workspaces: dict[str, int] = field(default_factory=dict)  # of BLAS, by device
    gpus: list[GpuRecord] = field(default_factory=list)
    gpu_parts: dict[str, dict[str, int]] = field(default_factory=dict)  # see `Metadata`
    gpu_counts: dict[str, dict[str, int]] = field(default_factory=dict)
    unread_gpu_sources: set[GpuSource] = field(default_factory=set)
    packages: dict[str, str] = field(default_factory=dict)  # the installed ones' versions
    folders: list[str] = field(default_factory=list)  # that code was imported from
    identities: dict[str, Array] = field(default_factory=dict)  # by library, for its `Finder`
    unreadable: Counter[tuple[str, str]] = field(default_factory=Counter)  # by noun and reason

    has_evidence: bool = False  # that a search of native memory would find something
    malloc_excess: int | None = None  # see `resident.ledger.malloc_excess`
    search: SearchOutcome = SearchOutcome.NEEDLESS
    has_only_weights: bool = False  # a whole search has found no tensor, and no holder to trace

    kinds: dict[NewNode, int] = field(default_factory=dict)
    nodes: "array[int]" = field(default_factory=lambda: array("q"))  # the kind of each
    texts: dict[str, int] = field(default_factory=lambda: {"": 0})
    _rows: dict[str, list[Array]] = field(
        default_factory=lambda: {name: [] for name in FINDINGS_TABLES}
    )
    _tensor_labels: dict[TensorType, int] = field(default_factory=dict)

    @property
    def node_count(self) -> int:
        """The number of nodes: those walked, plus those added by readers."""
        return self.first_node + len(self.nodes)

    def kind(self, node: NewNode) -> int:
        """Number a description of a node, for `add_nodes`. Equal ones get the same number."""
        return self.kinds.setdefault(node, len(self.kinds))

    def text(self, text: str) -> int:
        """Number a string, so that it can stand in a table. Equal ones get the same number."""
        return self.texts.setdefault(text, len(self.texts))

    def tensor_label(self, kind: TensorType) -> int:
        """Record a dtype and a shape, and return the text that is their label."""
        if kind not in self._tensor_labels:
            self._tensor_labels[kind] = self.text(kind.label)
        return self._tensor_labels[kind]

    def label_frame(self, node: int, position: Position) -> None:
        """Record where a frame that a reader has added stands in its code."""
        label, function, file = map(self.text, (position.label, position.function, position.file))
        self.add_rows("labels", node, label)
        self.add_rows("positions", label, function, file, position.line)

    def add_gpu_part(self, device: str, part: GpuPart, nbytes: int) -> None:
        """Record the memory that a library has on a GPU beside its arrays."""
        if nbytes > 0:
            self.gpu_parts.setdefault(device, {})[part.value] = nbytes

    def add_node(self, node: NewNode) -> int:
        self.nodes.append(self.kind(node))
        return self.node_count - 1

    def add_nodes(self, kinds: Array) -> Array:
        """Add a node for each number from `kind`, and return their ids."""
        self.nodes.frombytes(kinds.astype(np.int64).tobytes())
        return np.arange(self.node_count - len(kinds), self.node_count)

    def add_rows(self, name: str, *columns: Array | int) -> None:
        """Append rows, given as columns, to one of FINDINGS_TABLES. A number fills its column."""
        width = len(FINDINGS_TABLES[name])
        rows = np.empty((np.broadcast(*columns).size, width), np.int64, order="F")
        for at, column in zip(range(width), columns, strict=True):
            rows[:, at] = column
        self._rows[name].append(rows)

    def add_table(self, name: str, rows: Sequence[Sequence[int]]) -> None:
        """Append rows, given as tuples, to one of FINDINGS_TABLES."""
        self._rows[name].append(table(rows, FINDINGS_TABLES[name]))

    def add_host_ranges(self, addresses: Array, sizes: Array, users: Array) -> None:
        """Add ranges of the CPU's memory that are not borrowed, each with one user."""
        self.add_rows("uses", users, len(self.rows("ranges")) + np.arange(len(users)))
        self.add_rows("ranges", self.text("cpu"), addresses, sizes, 0, 0, 0, 0, 0)

    def clear(self, *names: str) -> None:
        """Empty some of FINDINGS_TABLES, once their rows have been turned into others."""
        for name in names:
            self._rows[name].clear()

    def rows(self, name: str) -> Array:
        """Return one of FINDINGS_TABLES. It can be changed in place until rows are added."""
        parts = self._rows[name]
        parts[:] = [part for part in parts if len(part)] or [table([], FINDINGS_TABLES[name])]
        if len(parts) > 1:
            parts[:] = [np.concatenate(parts)]
        return parts[0]

    def tabulate(self) -> None:
        """Move the lists of edges, tensors and memories into their tables."""
        text, memories, first = self.text, self.memories, len(self.rows("ranges"))
        added: dict[str, list[Any]] = {
            "edges": [(e.source, e.target, e.kind, text(e.name)) for e in self.edges],
            "tensors": [
                (t.node, text(t.device), self.tensor_label(t.type), t.nbytes, t.is_view)
                for t in self.tensors
            ],
            "ranges": [
                (
                    text(m.device),
                    m.address,
                    m.nbytes,
                    m.key,
                    text(m.stack),
                    m.is_handle,
                    m.borrowed,
                    m.unexplained,
                )
                for m in memories
            ],
            "uses": [(user, at) for at, m in enumerate(memories, first) for user in m.users],
            "plain": [(at,) for at, m in enumerate(memories, first) if m.is_plain],
            "sizes": [(m.inside, -m.nbytes) for m in memories if m.inside >= 0],
        }
        added["shapes"] = [
            (label, text(kind.dtype), *axis)
            for kind, label in self._tensor_labels.items()
            for axis in kind.axes()
        ]
        for name, rows in added.items():
            self.add_table(name, rows)
        self.edges, self.tensors, self.memories, self._tensor_labels = [], [], [], {}

    def count_unreadable(self, noun: str, error: Exception, count: int = 1) -> None:
        """Count things that could not be read, for a note. Raises an error that is not ours."""
        if isinstance(error, MemoryError) or must_raise(error):
            raise error
        self.unreadable[noun, explain_with_place(error)] += count

    def all_notes(self) -> list[str]:
        """Return the notes, followed by one for each kind of thing that could not be read."""
        notes = list(self.notes)
        for noun in dict.fromkeys(noun for noun, _ in self.unreadable):
            counts = Counter({why: n for (what, why), n in self.unreadable.items() if what == noun})
            reasons = "; ".join(why for why, _ in counts.most_common(MAX_REASONS))
            notes.append(
                f"{counted(counts.total(), noun)} could not be read ({reasons}), so memory may be "
                "missing or show as held by native code."
            )
        return notes
