"""A heap as flat arrays."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from heapgraph._guard import Hidden
from heapgraph.graph._labels import find_addresses, select
from heapgraph.graph.gpu_record import GpuRecord
from heapgraph.graph.labels import Position, TensorType
from heapgraph.graph.layout import SHAPES
from heapgraph.graph.peak_record import PeakRecord
from heapgraph.graph.schema import (
    KIND_BITS,
    KIND_MASK,
    UNKNOWN_RANK,
    Array,
    DescriptorColumn,
    Kind,
    PositionColumn,
    RunColumn,
    SearchOutcome,
    ShapeColumn,
    Trait,
    TypeColumn,
)
from heapgraph.graph.sets import appended

COMMON_TRAITS = Trait.CONTAINER | Trait.CODE | Trait.FUNCTION | Trait.PLUMBING | Trait.INSPECT
# As plain ints, which numpy takes as indices several times faster.
TYPE, LABEL, SIZE, LENGTH = map(int, DescriptorColumn)
TRAITS = int(TypeColumn.TRAITS)
BOOLS = np.False_, np.True_  # for a test of one node or edge, which is far quicker without arrays
TYPE_NAMES = slice(TypeColumn.NAME, TypeColumn.MODULE + 1)


@dataclass(frozen=True)
class Metadata:
    """What is known of a capture beside its arrays. The manifest of a file stores it.

    Every field needs a default, which a file from before that field gets.
    """

    devices: list[str] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)  # top-level packages that are not the user's
    notes: list[str] = field(default_factory=list)  # what could not be seen
    allocators: dict[str, dict[str, int]] = field(default_factory=dict)
    workspaces: dict[str, int] = field(default_factory=dict)  # cuBLAS's bytes, by device
    gpus: list[GpuRecord] = field(default_factory=list)
    # By device, the bytes of each `GpuPart` that is not torch's, and each `GpuCount`.
    gpu_parts: dict[str, dict[str, int]] = field(default_factory=dict)
    gpu_counts: dict[str, dict[str, int]] = field(default_factory=dict)
    unread_gpu_sources: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    packages: dict[str, str] = field(default_factory=dict)  # the versions of the installed ones
    folders: list[str] = field(default_factory=list)  # the import roots of `Graph.functions`
    machine_bytes: int = 0  # of physical memory
    caller: int = -1  # the frame that asked for the snapshot
    created: float = 0.0
    pid: int = 0
    rank: int = -1
    name: str = ""  # of the process: its script's, or a worker's own
    parent: int = 0  # a pid
    lineage: list[str] = field(default_factory=list)  # "pid:start time", of it and its ancestors
    redacted: bool = False
    in_child: bool = False  # a forked child took it, and so left the process's memory as it was
    earlier_snapshots: int = -1  # that the process has taken in itself; -1 if that is not known
    search: str = SearchOutcome.OMITTED.value
    failed_requests: dict[str, dict[str, int]] = field(default_factory=dict)  # see FailedRequest
    allocator_settings: dict[str, str] = field(default_factory=dict)  # see FailedRequest
    malloc: str = ""  # its name, if it could be read
    host: dict[str, int] = field(default_factory=dict)  # by `HostFigure`
    peaks: list[PeakRecord] = field(default_factory=list)  # the one that it was taken at, if any


class FailedRequest(NamedTuple):
    """An allocation that has failed. `Metadata` has the sizes by name, under the device."""

    device: str
    nbytes: int
    capacity: int = 0  # the most that the process may have of the device; 0 if not known
    free: int = 0  # of the device, outside every allocator
    variable: str = ""  # of the environment, that the allocator's settings come from or would
    settings: str = ""  # its value

    def noted_in(self, graph: "Graph") -> "Graph":
        """Return a copy of a graph whose metadata records this failed allocation."""
        sizes = {"nbytes": self.nbytes, "capacity": self.capacity, "free": self.free}
        settings = {self.variable: self.settings} if self.variable else {}
        failed = {self.device: sizes}
        facts = replace(graph.facts, failed_requests=failed, allocator_settings=settings)
        return replace(graph, facts=facts)


def rows_of(indptr: Array, nodes: Array) -> Array:
    """Return the ids of all edges out of `nodes`, in that order."""
    starts = indptr[nodes]
    counts = indptr[nodes + 1] - starts
    offsets = np.cumsum(counts) - counts
    edges: Array = np.repeat(starts - offsets, counts) + np.arange(counts.sum())
    return edges.astype(np.int32)


def _empty(name: str) -> Callable[[], Array]:
    """Return a function that makes an optional table without rows."""
    dtype, width = SHAPES[name]
    return lambda: np.empty((0, width), dtype)


class RareObjects(Hidden):
    """The objects that have a trait other than the common ones, once they have been looked for.

    No object's type ever changes, so all the views of a graph under construction share one.
    """

    nodes: Array | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Graph(Hidden):
    """Nodes and named edges in compressed sparse rows.

    Node `n` refers to `indices[indptr[n]:indptr[n + 1]]`. Python objects come first, in address
    order; then frames and objects that exist only in C++; and storages last.
    docs/file-format.md describes each array.
    """

    indptr: Array
    indices: Array
    names: Array
    descriptor: Array
    flags: Array
    address_low: Array
    address_runs: Array
    descriptors: Array
    types: Array
    text: Array
    text_ends: Array
    facts: Metadata
    tensors: Array = field(default_factory=_empty("tensors"))
    storages: Array = field(default_factory=_empty("storages"))
    frames: Array = field(default_factory=_empty("frames"))
    positions: Array = field(default_factory=_empty("positions"))
    shapes: Array = field(default_factory=_empty("shapes"))
    node_flags: Array = field(default_factory=_empty("node_flags"))
    possible_edges: Array = field(default_factory=_empty("possible_edges"))
    weak_references: Array = field(default_factory=_empty("weak_references"))
    functions: Array = field(default_factory=_empty("functions"))
    instructions: Array = field(default_factory=_empty("instructions"))
    store_sites: Array = field(default_factory=_empty("store_sites"))
    bounds: Array = field(default_factory=_empty("bounds"))
    modules: Array = field(default_factory=_empty("modules"))
    origins: Array = field(default_factory=_empty("origins"))
    blocks: Array = field(default_factory=_empty("blocks"))
    host_memory: Array = field(default_factory=_empty("host_memory"))
    children: Array = field(default_factory=_empty("children"))
    copies: Array = field(default_factory=_empty("copies"))
    residency: Array = field(default_factory=_empty("residency"))
    absent: Array = field(default_factory=_empty("absent"))
    weights: Array = field(default_factory=_empty("weights"))
    # The part of each weight that is newer than the process's last snapshot without weights.
    gains: Array = field(default_factory=_empty("gains"))
    # Blocks newer than the last snapshot that several objects lead to, under the nearest of those.
    possible_gains: Array = field(default_factory=_empty("possible_gains"))
    _rare: RareObjects = field(default_factory=RareObjects, init=False)

    def __repr__(self) -> str:
        return f"<Graph of {self.node_count:,} nodes and {self.edge_count:,} edges>"

    @property
    def node_count(self) -> int:
        return len(self.indptr) - 1

    @property
    def edge_count(self) -> int:
        return len(self.indices)

    @property
    def object_count(self) -> int:
        """How many of the nodes, from the first on, are Python objects."""
        return len(self.address_low)

    @property
    def first_storage(self) -> int:
        """The id of the first storage node. All later nodes are storages too."""
        return self.node_count - len(self.storages)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays().values())

    def arrays(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in SHAPES}

    def sharing(self, rare: RareObjects) -> "Graph":
        """Make this view use another's cache of rare objects, and return it."""
        object.__setattr__(self, "_rare", rare)
        return self

    def seal(self) -> "Graph":
        """Make every array read-only."""
        for array in self.arrays().values():
            array.flags.writeable = False
        return self

    def string(self, text: int) -> str:
        """Decode the text that has this id."""
        raw = self.text[self.text_ends.item(text) : self.text_ends.item(text + 1)].tobytes()
        try:
            return raw.decode("utf-8", "surrogatepass")
        except UnicodeDecodeError:
            return raw.decode("utf-8", "replace")

    def lines(self, text: int) -> list[str]:
        """Return the items of a text that stores a list, with a line for each."""
        return [line for line in self.string(text).split("\n") if line]

    def kind(self, edge: int) -> Kind:
        return Kind(self.names.item(edge) & KIND_MASK)

    def payload(self, edge: int) -> int:
        """Return the text id or the index that an edge's name has beside its kind."""
        return int(self.names.item(edge)) >> KIND_BITS

    def is_kind(self, edges: Any, mask: int) -> Any:
        """Test whether one edge, or each of many, has a kind in a mask from `schema.kinds`."""
        if type(edges) is int:
            return BOOLS[mask >> (self.names.item(edges) & KIND_MASK) & 1]
        return (mask >> (self.names[edges] & KIND_MASK)) & 1 != 0

    def edges_of(self, nodes: Array) -> Array:
        """Return the ids of all edges out of some nodes."""
        return rows_of(self.indptr, nodes)

    def type_of(self, nodes: Any) -> Any:
        """Return the row of `types` for one node, or for each of many."""
        if type(nodes) is int:
            return self.descriptors[self.descriptor.item(nodes), TYPE]
        return self.descriptors[:, TYPE][self.descriptor[nodes]]

    def size_of(self, nodes: Any) -> Any:
        """Return the shallow size in bytes of one node, or of each of many."""
        return self.descriptors[:, SIZE][self.descriptor[nodes]]

    def length_of(self, nodes: Any) -> Any:
        """Return the number of items of one container or of many; -1 for any other node."""
        return self.descriptors[self.descriptor[nodes], LENGTH]

    def has_trait(self, nodes: Any, traits: int) -> Any:
        """Test whether one node, or each of many, has a type with any of these traits."""
        if type(nodes) is int:
            kind = self.descriptors.item(self.descriptor.item(nodes), TYPE)
            return BOOLS[self.types.item(kind, TRAITS) & traits != 0]
        return self.types[:, TRAITS][self.type_of(nodes)] & int(traits) != 0

    def label(self, node: int) -> str:
        """Return a node's short description, such as a function's name or a tensor's shape."""
        return self.string(self.descriptors[self.descriptor[node], LABEL])

    def _rows_of_label(self, rows: Array, column: int, node: int) -> list[list[int]]:
        """Return the rows about a node's label, from a table that is sorted by `column`."""
        label = self.descriptors[self.descriptor[node], LABEL]
        start, end = np.searchsorted(rows[:, column], [label, label + 1])
        found: list[list[int]] = rows[start:end].tolist()
        return found

    def position(self, node: int) -> Position:
        """Return where a frame or a generator stands. For a function it gives only the name."""
        if not (rows := self._rows_of_label(self.positions, PositionColumn.LABEL, node)):
            return Position(self.label(node))
        _, function, file, line = rows[0]
        return Position(self.string(function), self.string(file), line)

    def tensor_type(self, node: int) -> TensorType:
        """Return the dtype and shape of a tensor or an array."""
        if not (rows := self._rows_of_label(self.shapes, ShapeColumn.LABEL, node)):
            return TensorType("?", None)
        _, dtype, rank, _ = rows[0]
        sizes = tuple(row[ShapeColumn.SIZE] for row in rows[:rank])
        return TensorType(self.string(dtype), None if rank == UNKNOWN_RANK else sizes)

    def type_name(self, node: int) -> str:
        return self.string(self.types[self.type_of(node), TypeColumn.NAME])

    def type_module(self, node: int) -> str:
        return self.string(self.types[self.type_of(node), TypeColumn.MODULE])

    def qualified_name(self, type_id: int) -> str:
        name, module = map(self.string, self.types[type_id, TYPE_NAMES])
        return name if module in ("", "builtins") else f"{module}.{name}"

    def types_named(self, wanted: str) -> Array:
        """Return a mask over `types` of those that have a bare or a dotted name.

        `torch.nn.Parameter` finds `torch.nn.parameter.Parameter` too.
        """
        prefix, _, last = wanted.rpartition(".")
        chosen = np.zeros(len(self.types), bool)
        for at, (name_text, module_text) in enumerate(self.types[:, TYPE_NAMES].tolist()):
            name = self.string(name_text)
            if name.rpartition(".")[2] == last:
                module = self.string(module_text)
                is_reexported = f"{module}.".startswith(f"{prefix}.")
                chosen[at] = not prefix or wanted in (name, f"{module}.{name}") or is_reexported
        return chosen

    def nodes_of_types(self, chosen: Array) -> Array:
        """Return the nodes whose type is true in a mask over `types`."""
        wanted = chosen[self.descriptors[:, TYPE]]
        if not wanted.any():
            return np.empty(0, np.int32)
        return select(self.descriptor, wanted)

    def nodes_with(self, traits: int) -> Array:
        """Return the nodes whose type has any of these traits."""
        of_types = self.types[:, TRAITS]
        if traits & COMMON_TRAITS:
            return self.nodes_of_types(of_types & traits != 0)
        if (rare := self._rare.nodes) is None:
            rare = self.nodes_of_types(of_types & ~int(COMMON_TRAITS) != 0)
            rare = self._rare.nodes = rare[rare < self.object_count]
        nodes = appended(rare, np.arange(self.object_count, self.node_count, dtype=np.int32))
        found: Array = nodes[self.has_trait(nodes, traits)]
        return found

    def addresses(self, nodes: Array) -> Array:
        """Return the `id()` of each node that is a Python object, and 0 for the others."""
        found = np.zeros(len(nodes), np.uint64)
        objects = nodes < self.object_count
        firsts = self.address_runs[:, RunColumn.FIRST]
        runs = np.searchsorted(firsts, nodes[objects], side="right") - 1
        high = self.address_runs[runs, RunColumn.HIGH].astype(np.uint64) << np.uint64(16)
        found[objects] = high | self.address_low[nodes[objects]]
        return found

    def nodes_at(self, addresses: Iterable[int]) -> Array:
        """Return the node of the Python object at each address, or -1."""
        wanted = np.fromiter(addresses, np.uint64)
        return find_addresses(self.address_runs.reshape(-1), self.address_low, wanted)
