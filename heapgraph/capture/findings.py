"""What reading the heap's objects gives.

`Findings` are plain data, so that they can come back from a forked child.
"""

from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from heapgraph._failures import explain_with_place, must_raise
from heapgraph.graph.schema import Array, BlockColumn, Kind, Search

MOST_REASONS = 3  # listed for what could not be read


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
    """A new node of this object's type."""
    kind = type(thing)
    name, module = (vars(type)[field].__get__(kind) for field in ("__qualname__", "__module__"))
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
    """What is known of one tensor. Its label is its dtype and shape."""

    node: int
    device: str
    label: str
    nbytes: int
    is_view: bool


@dataclass(slots=True)
class Memory:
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

    @property
    def flags(self) -> tuple[bool, bool, bool]:
        """The last columns of its range."""
        return self.is_handle, self.borrowed, self.unexplained


class EdgeColumn(IntEnum):
    """The columns of `Findings.rows["edges"]`."""

    SOURCE = 0
    TARGET = 1
    KIND = 2
    NAME = 3  # a text


class RecordColumn(IntEnum):
    """The columns of `Findings.rows["tensors"]`: a `TensorRecord`, with texts for its strings."""

    NODE = 0
    DEVICE = 1
    LABEL = 2
    NBYTES = 3
    IS_VIEW = 4


class RangeColumn(IntEnum):
    """The columns of `Findings.rows["ranges"]`: a `Memory`, with texts for its strings."""

    DEVICE = 0
    ADDRESS = 1
    NBYTES = 2
    KEY = 3
    STACK = 4
    IS_HANDLE = 5
    IS_BORROWED = 6
    IS_UNEXPLAINED = 7


WIDTHS = {
    "edges": len(EdgeColumn),
    "tensors": len(RecordColumn),
    "ranges": len(RangeColumn),
    "uses": 2,  # a node, and the row of a range that it uses
    "plain": 1,  # the row of a range that is no tensor's
    "moved": 3,  # an edge that the walk found, the node that it should start from, and a text
    "searched": 1,  # a node that only a search of native memory finds
    "labels": 2,  # a node that is no tensor, and a text
    "sizes": 2,  # a node, and bytes to add to its size, or to take from it
    "weights": 2,  # the same, for the blocks of malloc's that a search has charged to it
    "claimed": 2,  # a node, and how many of its references that the walk lacked were found
    "renamed": 3,  # an edge that the walk found without a name, its kind, and a text
    "possible": 3,  # the source, target and text of a reference that could not be confirmed
    "modules": 2,  # the row of the module that called one, or -1, and its node
    "origins": 4,  # a range, a row of the modules or -1, and the texts of an operator and a phase
    "blocks": len(BlockColumn),  # with a text for the device
}


def table(rows: Sequence[Any], width: int) -> Array:
    """A matrix of int64 from rows of Python integers."""
    return np.fromiter(chain.from_iterable(rows), np.int64, len(rows) * width).reshape(-1, width)


@dataclass
class Findings:
    """All that is added to the walk's graph. New nodes are numbered from `first_node`.

    A reader adds edges, tensors and memories one at a time to the lists, or many at once with
    `add_rows`. When all readers are done, the lists become rows too.
    """

    first_node: int
    edges: list[Edge] = field(default_factory=list)
    tensors: list[TensorRecord] = field(default_factory=list)
    memories: list[Memory] = field(default_factory=list)
    labels: list[tuple[int, str]] = field(default_factory=list)  # of nodes that are no tensors
    explained: list[int] = field(default_factory=list)  # one count of each is the library's own
    unexplained: list[int] = field(default_factory=list)  # each has a holder that was not found
    leftovers: list[int] = field(default_factory=list)  # wrappers that only looking has made
    notes: list[str] = field(default_factory=list)
    allocators: dict[str, dict[str, int]] = field(default_factory=dict)
    untracked: dict[tuple[int, int], int] = field(default_factory=dict)  # nodes, by id and type
    workspaces: dict[str, int] = field(default_factory=dict)  # of BLAS, by device
    identities: dict[str, Array] = field(default_factory=dict)  # by library, for its `Finder`
    unreadable: Counter[tuple[str, str]] = field(default_factory=Counter)  # by noun and reason

    has_evidence: bool = False  # that a search of native memory would find something
    search: Search = Search.NEEDLESS

    kinds: dict[NewNode, int] = field(default_factory=dict)
    nodes: "array[int]" = field(default_factory=lambda: array("q"))  # the kind of each
    texts: dict[str, int] = field(default_factory=lambda: {"": 0})
    _rows: dict[str, list[Array]] = field(default_factory=lambda: {name: [] for name in WIDTHS})

    @property
    def node_count(self) -> int:
        """With those of the walk."""
        return self.first_node + len(self.nodes)

    def kind(self, node: NewNode) -> int:
        return self.kinds.setdefault(node, len(self.kinds))

    def text(self, text: str) -> int:
        return self.texts.setdefault(text, len(self.texts))

    def add_node(self, node: NewNode) -> int:
        self.nodes.append(self.kind(node))
        return self.node_count - 1

    def add_nodes(self, kinds: Array) -> Array:
        """Add a node of each kind, as `kind` has numbered them."""
        self.nodes.frombytes(kinds.astype(np.int64).tobytes())
        return np.arange(self.node_count - len(kinds), self.node_count)

    def add_rows(self, name: str, *columns: Array | int) -> None:
        """Add to one of the tables in WIDTHS. A number stands for a column of it."""
        rows = np.empty((np.broadcast(*columns).size, WIDTHS[name]), np.int64, order="F")
        for at, column in zip(range(WIDTHS[name]), columns, strict=True):
            rows[:, at] = column
        self._rows[name].append(rows)

    def rows(self, name: str) -> Array:
        """One of the tables in WIDTHS. It can be changed in place until rows are added."""
        parts = self._rows[name]
        parts[:] = [part for part in parts if len(part)] or [table([], WIDTHS[name])]
        if len(parts) > 1:
            parts[:] = [np.concatenate(parts)]
        return parts[0]

    def tabulate(self) -> None:
        """Move the lists of edges, tensors, memories and labels into tables. Claims are ignored."""
        text, memories, first = self.text, self.memories, len(self.rows("ranges"))
        added: dict[str, list[Any]] = {
            "edges": [(e.source, e.target, e.kind, text(e.name)) for e in self.edges],
            "tensors": [
                (t.node, text(t.device), text(t.label), t.nbytes, t.is_view) for t in self.tensors
            ],
            "ranges": [
                (text(m.device), m.address, m.nbytes, m.key, text(m.stack), *m.flags)
                for m in memories
            ],
            "labels": [(node, text(label)) for node, label in self.labels],
            "uses": [(user, at) for at, m in enumerate(memories, first) for user in m.users],
            "plain": [(at,) for at, m in enumerate(memories, first) if m.is_plain],
            "sizes": [(m.inside, -m.nbytes) for m in memories if m.inside >= 0],
        }
        for name, rows in added.items():
            if rows:
                self._rows[name].append(table(rows, WIDTHS[name]))
        self.edges, self.tensors, self.memories, self.labels = [], [], [], []

    def count_unreadable(self, noun: str, error: Exception, count: int = 1) -> None:
        """Count things that could not be read, for a note. Raises an error that is not ours."""
        if isinstance(error, MemoryError) or must_raise(error):
            raise error
        self.unreadable[noun, explain_with_place(error)] += count

    def all_notes(self) -> list[str]:
        """The notes, and one for each kind of thing that could not be read."""
        notes = list(self.notes)
        for noun in dict.fromkeys(noun for noun, _ in self.unreadable):
            counts = Counter({why: n for (what, why), n in self.unreadable.items() if what == noun})
            reasons = "; ".join(why for why, _ in counts.most_common(MOST_REASONS))
            total = counts.total()
            notes.append(
                f"{total:,} {noun}{'s' * (total != 1)} could not be read ({reasons}), so memory "
                "may be missing or show as held by native code."
            )
        return notes
