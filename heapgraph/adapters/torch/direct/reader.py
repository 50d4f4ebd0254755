"""Turns the objects that a traversal reads into findings, a whole table at a time.

Memory does not tell which other view a conjugated, reinterpreted or subclass view was made from, so
it counts as holding each that it may have been. An mkldnn tensor without a Python object gets only
a note, and memory from the CPU's allocator that belongs to no tensor is not seen.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from heapgraph.adapters.torch.api import Api
from heapgraph.adapters.torch.direct import wrappers
from heapgraph.adapters.torch.direct.census import Census
from heapgraph.adapters.torch.direct.kinds import MKLDNN, UNKNOWN_FUNCTION, Sort
from heapgraph.adapters.torch.direct.layout import TorchLayout
from heapgraph.adapters.torch.direct.storages import StorageRanges
from heapgraph.adapters.torch.direct.tables import (
    LinkColumn,
    ObjectColumn,
    ObjectReader,
    ObjectTables,
)
from heapgraph.adapters.torch.replayed_views import add_replay_edges, explain_replays
from heapgraph.adapters.torch.shared import AUTOGRAD_TRAITS, TENSOR_TRAITS, mkldnn_memory
from heapgraph.capture.findings import Claim, Edge, Findings, NewNode
from heapgraph.capture.native.known import KnownObjects
from heapgraph.capture.plan import Mode
from heapgraph.capture.python.untracked import PythonReferences
from heapgraph.capture.walked import WalkedHeap
from heapgraph.graph._labels import number_pairs
from heapgraph.graph.schema import Array, Kind, Trait
from heapgraph.graph.sets import appended
from heapgraph.graph.tables import columns_of
from heapgraph.system._memory import fields_at, object_at, words_at
from heapgraph.system.structs.torch import WEAK_COUNT_MASK

MIN_READ_IN_PLACE = 200  # objects, for it to be worth finding the heap among the mappings


class DirectReader:
    """One reading of torch's objects. It makes no Python object for any of them.

    A tensor or an autograd node is one node of the graph, together with its Python object if it has
    one. A storage becomes a range of memory.
    """

    def __init__(
        self, api: Api, layout: TorchLayout, walked: WalkedHeap, findings: Findings
    ) -> None:
        self._api, self._layout, self._walked, self._findings = api, layout, walked, findings
        is_large = walked.count(Trait.INSPECT) >= MIN_READ_IN_PLACE
        self._objects = objects = ObjectReader(layout, walked.mode, in_place=is_large)
        self._storages = StorageRanges(api, layout, walked, findings)
        with objects:
            self._handles = wrappers.storages(objects, layout, walked)
            self._functions = wrappers.nodes(objects, api, layout, walked)
            self._saved = wrappers.saved_tensors(objects, walked)
            self._tensors = wrappers.tensors(objects, layout, walked)
            self._tables = self._read_with_exports(wrappers.exported_tensors(walked))
            self._ordinary = len(self._tables.objects)  # the rows found without a census
            if walked.mode is Mode.SEARCH:
                self._storages.discard(self._tables)
                census = Census(layout, self._tables, walked.blocks)
                objects.add(census.storages, Sort.STORAGE)
                self._tables = self._read_with_exports(census.tensors.tolist())
        self._rows = rows = self._tables.objects
        self._nodes = np.full(len(rows), -1, np.int64)  # of each row
        self._missing = rows[:, ObjectColumn.USES].copy()  # the users not yet found

    def _read_with_exports(self, tensors: list[int]) -> ObjectTables:
        """Read these TensorImpls, and those that lend memory to any read storage through DLPack."""
        while True:
            self._objects.add(np.array(tensors, np.int64), Sort.TENSOR)
            tables = self._objects.read()
            if not (tensors := self._storages.find_borrowers(tables)):
                return tables

    def read(self, references: PythonReferences) -> None:
        """Add the nodes, edges, tensors and memory that the traversal has found to the findings."""
        rows, links = self._rows, self._tables.links
        if self._walked.mode.is_forked:
            self._storages.discard(self._tables)
        if lost := self._walked.count(Trait.TENSOR) - len(self._tensors.rows):
            self._findings.count_unreadable("tensor", LookupError("it has no C++ object"), lost)
        self._add_nodes()
        self._add_links()
        self._add_references(references)
        self._add_tensors()
        self._storages.add(self._tables, self._nodes, self._handles, self._missing)

        self._missing -= np.bincount(links[:, LinkColumn.TARGET], minlength=len(rows))
        for each in (self._tensors, self._functions):
            self._missing[each.rows] -= each.owns
        is_shared = self._tensors.are_kept_now(rows)
        self._findings.explained += self._tensors.nodes[is_shared].tolist()

    def _add_nodes(self) -> None:
        """Give each tensor and autograd node a node of the graph, and add its C++ size to that."""
        findings, rows, nodes = self._findings, self._rows, self._nodes
        for each in (self._tensors, self._functions, self._saved):
            nodes[each.rows] = each.nodes
        sorts = rows[:, ObjectColumn.SORT]
        new = np.flatnonzero((nodes < 0) & (sorts != Sort.STORAGE))
        numbers = np.where(sorts[new] == Sort.NODE, rows[:, ObjectColumn.KIND][new] + 1, 0)
        names = [None, *self._objects.kinds.names]
        kinds = np.zeros(len(names), np.int64)
        for number in np.flatnonzero(np.bincount(numbers)).tolist():
            kinds[number] = findings.kind(self._node_like(names[number]))
        nodes[new] = findings.add_nodes(kinds[numbers])
        findings.add_rows("searched", nodes[new[new >= self._ordinary]])

        # A storage's own bytes go to one of its tensors.
        sizes, storages = rows[:, ObjectColumn.SIZE].copy(), rows[:, ObjectColumn.STORAGE]
        users = np.full(len(rows), -1)
        users[storages[storages >= 0]] = np.flatnonzero(storages >= 0)
        sizes[users[users >= 0]] += sizes[users >= 0]
        findings.add_rows("sizes", nodes[nodes >= 0], sizes[nodes >= 0])

    def _node_like(self, function: str | None) -> NewNode:
        """Describe a new node for an autograd node of the named type, or for None, a tensor."""
        if function is None:
            return NewNode(id(self._api.find("Tensor")), "Tensor", "torch", TENSOR_TRAITS)
        if function == UNKNOWN_FUNCTION:
            self._findings.has_evidence = True
            return NewNode(0, function, "", AUTOGRAD_TRAITS | Trait.INCOMPLETE)
        kind = self._api.find(f"_C._functions.{function}")
        return NewNode(id(kind) if kind else 0, function, "builtins", AUTOGRAD_TRAITS)

    def _edge_name(self, label: int, position: int) -> str:
        text = self._objects.kinds.labels[label]
        return text if position < 0 else f"{text}[{position}]"

    def _add_links(self) -> None:
        """Add an edge for each pointer from one of torch's C++ objects to another."""
        findings, links = self._findings, self._tables.links
        rest = self._add_claiming_links()
        labels, positions = links[:, LinkColumn.LABEL][rest], links[:, LinkColumn.POSITION][rest]
        examples, which = number_pairs(labels, positions)
        names = list(map(self._edge_name, labels[examples].tolist(), positions[examples].tolist()))
        texts = np.array(list(map(findings.text, names)), np.int64)
        kinds = [Kind.NATIVE_ATTRIBUTE if name == ".grad" else Kind.NATIVE for name in names]
        sources = self._nodes[links[:, LinkColumn.SOURCE][rest]]
        targets = self._nodes[links[:, LinkColumn.TARGET][rest]]
        findings.add_rows("edges", sources, targets, np.array(kinds, np.int64)[which], texts[which])

    def _add_claiming_links(self) -> Array | slice:
        """Add one link to each autograd node that keeps its Python object. Returns the others.

        That explains one count of the object. A tensor's traverse may have reported it, so a link
        from a tensor is the one to claim it.
        """
        findings, links, functions = self._findings, self._tables.links, self._functions
        is_kept = functions.are_kept_now(self._rows)
        if not is_kept.any():
            return slice(None)
        claimants = np.full(len(self._rows), -1)
        from_tensor = self._rows[:, ObjectColumn.SORT][links[:, LinkColumn.SOURCE]] == Sort.TENSOR
        for chosen in (np.flatnonzero(~from_tensor), np.flatnonzero(from_tensor)):
            claimants[links[:, LinkColumn.TARGET][chosen]] = chosen
        claiming = claimants[functions.rows[is_kept]]
        findings.explained += functions.nodes[is_kept][claiming < 0].tolist()
        for source, target, label, position in links[claiming[claiming >= 0]].tolist():
            name, nodes = self._edge_name(label, position), self._nodes
            edge = Edge(int(nodes[source]), int(nodes[target]), Kind.NATIVE, name, Claim.COUNTED)
            findings.edges.append(edge)
        return np.delete(np.arange(len(links)), claiming[claiming >= 0])

    def _add_references(self, python: PythonReferences) -> None:
        """Add edges to the Python objects that C++ holds: hooks, and what pack hooks returned."""
        at, tensors = self._layout.at, self._tensors
        counts = Counter(map(tuple, self._tables.references.tolist()))
        own_hooks = {"._backward_hooks": at.wrapper_hooks}
        own_hooks["._post_accumulate_grad_hooks"] = at.wrapper_accumulation_hooks
        for name, offset in own_hooks.items():
            hooks, label = fields_at(tensors.addresses + offset), self._objects.kinds.label(name)
            pairs = zip(tensors.rows[hooks != 0].tolist(), hooks[hooks != 0].tolist(), strict=True)
            counts.update((row, address, label, -1) for row, address in pairs)
        for (source, address, label, position), count in counts.items():
            target, name = python.node_at(address), self._edge_name(label, position)
            if target < 0:
                continue
            # A tensor's traverse may have reported the hooks of its node.
            is_presumed = name.endswith("hooks") and target < self._findings.first_node
            claim = Claim.PRESUMED if is_presumed else Claim.COUNTED
            edge = Edge(int(self._nodes[source]), target, Kind.NATIVE, name, claim, count)
            self._findings.edges.append(edge)

    def _add_tensors(self) -> None:
        """Record each tensor's device, dtype, shape and size."""
        findings, rows = self._findings, self._rows
        chosen = np.flatnonzero(rows[:, ObjectColumn.SORT] == Sort.TENSOR)
        storages = rows[:, ObjectColumn.STORAGE][chosen]
        shapes = rows[:, ObjectColumn.SHAPE][chosen]
        devices = rows[:, ObjectColumn.DEVICE][np.where(storages >= 0, storages, chosen)]
        types = self._tables.shapes
        labels = np.array([findings.tensor_label(kind) for kind, _ in types], np.int64)[shapes]
        nbytes = np.array([nbytes for _, nbytes in types], np.int64)[shapes]
        devices = self._storages.device_texts(devices)
        is_view = rows[:, ObjectColumn.BASE][chosen] >= 0
        findings.add_rows("tensors", self._nodes[chosen], devices, labels, nbytes, is_view)
        if MKLDNN in self._objects.kinds.names:
            is_mkldnn = np.array([name == MKLDNN for name in self._objects.kinds.names])
            self._add_mkldnn_memory(chosen[is_mkldnn[rows[:, ObjectColumn.KIND][chosen]]])

    def _add_mkldnn_memory(self, rows: Array) -> None:
        """Add the memory of MKL-DNN tensors. Only the API tells it, given a Python object."""
        tensors = self._tensors
        addresses = dict(zip(tensors.rows.tolist(), tensors.addresses.tolist(), strict=True))
        for row in rows.tolist():
            try:
                if row not in addresses:
                    raise LookupError("it is in an opaque layout, and has no Python object")
                tensor, node = object_at(addresses[row]), int(self._nodes[row])
                self._findings.memories.append(mkldnn_memory(self._api, tensor, node))
            except (LookupError, RuntimeError) as error:
                self._findings.count_unreadable("tensor", error)

    def link_export(self, identity: int, holders: Sequence[int], name: str) -> bool:
        """Add edges from the holders of a DLPack export to the TensorImpl that it keeps."""
        with self._objects as objects:
            (row,) = objects.add(np.array([identity]), Sort.TENSOR).tolist()
        if not 0 <= row < len(self._rows):
            return False
        self._missing[row] -= 1
        node = int(self._nodes[row])
        self._findings.edges += (Edge(holder, node, Kind.NATIVE, name) for holder in holders)
        return True

    def finish(self, known: KnownObjects) -> Array:
        """Mark what has more users than were found, and return a table of `IdentityColumn`."""
        findings, rows, nodes, missing = self._findings, self._rows, self._nodes, self._missing
        self._explain_replayed_views()
        is_unexplained = missing != 0  # too many are found only while an object is changing
        findings.has_evidence |= bool(is_unexplained.any())
        self._storages.mark_unexplained(is_unexplained, nodes)
        findings.unexplained += nodes[is_unexplained & (nodes >= 0)].tolist()
        if self._walked.mode is Mode.SEARCH:
            # A tensor's autograd metadata is another block, and a node's count may be.
            at = self._layout.at
            sorts, addresses = rows[:, ObjectColumn.SORT], rows[:, ObjectColumn.ADDRESS]
            fields = np.select(
                [sorts == Sort.TENSOR, sorts == Sort.NODE], [at.tensor_meta, at.node_count_block]
            )
            annexes = np.where(fields > 0, words_at(addresses + fields), 0)
            counts = words_at(addresses + at.count)
            weak = counts >> 8 * (at.weak_count - at.count) & WEAK_COUNT_MASK
            has_weak_users = (sorts != Sort.NODE) & (weak > 1)  # one stands for all the others
            described = np.column_stack([addresses, nodes, missing, annexes, has_weak_users])
            known.objects.append(described[rows[:, ObjectColumn.KIND] >= 0])
            owners, starts, nbytes = self._tables.parts.T
            known.parts.append(np.column_stack([nodes[owners], starts, nbytes]))
        return self._identities()

    def _explain_replayed_views(self) -> None:
        """Attribute unexplained uses of tensors to the views that torch replays by an operator."""
        rows, nodes, missing = self._rows, self._nodes, self._missing
        if not rows[:, ObjectColumn.IS_REPLAYED].any():
            return
        is_base = np.zeros(len(rows) + 1, bool)  # the last stands for no base
        is_base[rows[:, ObjectColumn.BASE][rows[:, ObjectColumn.IS_REPLAYED] != 0]] = True
        families: dict[int, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        views = np.flatnonzero(is_base[rows[:, ObjectColumn.BASE]])
        described = columns_of(rows[views], ObjectColumn.BASE, ObjectColumn.IS_REPLAYED).T.tolist()
        for view, (base, is_replayed) in zip(views.tolist(), described, strict=True):
            replayed, others = families[base]
            if is_replayed:
                replayed.append(view)
            if not is_replayed or view >= self._ordinary:
                others.append(view)
        unseen = appended(missing, 0)  # likewise, for a base without a storage
        for base, (replayed, others) in families.items():
            storage = int(rows[:, ObjectColumn.STORAGE][base])
            held = explain_replays(base, storage, replayed, others, missing, unseen)
            add_replay_edges(self._findings, nodes[replayed].tolist(), nodes[held].tolist())
        is_storage = rows[:, ObjectColumn.SORT] == Sort.STORAGE
        missing[is_storage] = unseen[:-1][is_storage]

    def _identities(self) -> Array:
        """Return the table, sorted by address, in which a live tensor's node is looked up later."""
        rows, links = self._rows, self._tables.links
        addresses, grad = rows[:, ObjectColumn.ADDRESS], self._objects.kinds.label(".grad")
        is_grad = np.zeros(len(rows), bool)
        is_grad[links[:, LinkColumn.TARGET][links[:, LinkColumn.LABEL] == grad]] = True
        tensors = np.flatnonzero(rows[:, ObjectColumn.SORT] == Sort.TENSOR)
        tensors = tensors[np.argsort(addresses[tensors], kind="stable")]
        storages = rows[:, ObjectColumn.STORAGE][tensors]
        keys = np.where(storages >= 0, addresses[storages], 0)
        return np.column_stack([addresses[tensors], self._nodes[tensors], keys, is_grad[tensors]])
