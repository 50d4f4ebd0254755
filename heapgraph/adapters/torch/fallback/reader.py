"""Surveys and reads torch's objects through its Python API.

That gives tensors and nodes Python objects, so whole graphs are read only in a forked child.

The API gives no use counts of autograd nodes. It also hides what `CopySlices` saved, the hooks of a
freed tensor, and the tangents that only a graph keeps.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

from heapgraph.adapters.torch.api import Api, Unavailable
from heapgraph.adapters.torch.fallback.autograd import GraphReader
from heapgraph.adapters.torch.fallback.storages import discard_if_owned
from heapgraph.adapters.torch.fallback.tensors import TensorReader, dual_level
from heapgraph.adapters.torch.finder import IdentityColumn, StoragePins
from heapgraph.adapters.torch.replayed_views import add_replay_edges, explain_replays
from heapgraph.adapters.torch.shared import living_handles
from heapgraph.capture.findings import Edge, Findings
from heapgraph.capture.native.known import KnownObjects
from heapgraph.capture.plan import Mode
from heapgraph.capture.python.untracked import PythonReferences
from heapgraph.capture.walked import WalkedHeap
from heapgraph.graph.schema import Array, Kind, Trait
from heapgraph.graph.tables import table
from heapgraph.system._memory import peek
from heapgraph.system._process import instances_of, map_at_once
from heapgraph.system.structs.torch import TENSOR_WORDS

SAFE_DEPTH = 1000  # torch frees a chain of about 2,450 wrapped nodes on a 512 KB stack
GRAPH_TRAITS = Trait.AUTOGRAD | Trait.SAVED_TENSOR


def _without_none(values: list[Any] | None) -> list[Any]:
    return [value for value in values or () if value is not None]


def _having_storage(api: Api, tensors: list[Any]) -> list[Any]:
    return list(compress(tensors, map_at_once(api.has_storage, tensors) or ()))


def survey(api: Api, walked: WalkedHeap, pins: StoragePins) -> bool:
    """Pin the storages that Python can name, and say whether reading needs a child."""
    tensors = walked.objects_with(Trait.TENSOR)
    try:
        with api.without_overrides():
            storages = _without_none(map_at_once(api.storage, _having_storage(api, tensors)))
            handles = [handle for handle, _, _ in living_handles(api, walked)]
            has_graphs = False
            if walked.mode is not Mode.BESIDE_THREADS:
                grads, has_graphs = _survey_autograd(api, tensors)
                storages += _without_none(map_at_once(api.storage, _having_storage(api, grads)))
            by_address = dict(zip(map(api.storage_identity, storages), storages, strict=True))
            lone = {key: h for h in handles if (key := api.storage_identity(h)) not in by_address}
            pins.add(by_address | lone)
    except Unavailable:
        return False  # `read` will meet the same, and say so
    has_graphs = api.is_supported and (has_graphs or walked.count(GRAPH_TRAITS) > 0)
    # Without a tensor, only `data_ptr()` gives a storage's address, and it can change that.
    return has_graphs or bool(lone) or dual_level(api) >= 0


def _survey_autograd(api: Api, tensors: list[Any]) -> tuple[list[Any], bool]:
    """Return some tensors' gradients, and whether any tensor or gradient may have a graph."""

    def may_have_graph(tensor: Any) -> bool:
        # Asking a view whether it is a leaf can rebuild its node.
        base = api.base(tensor)
        if base is not None:
            return bool(api.requires_grad(tensor) or api.requires_grad(base))
        return not api.is_leaf(tensor)

    history = list(map(may_have_graph, tensors))
    owners = [t for t, has in zip(tensors, history, strict=True) if not has or api.retains_grad(t)]
    grads = _without_none(map_at_once(api.grad, owners, True))
    return grads, any(history) or any(map(may_have_graph, grads))


def discard_data(api: Api) -> None:
    """Give up the pages of named tensors and their gradients, in a child that has yet to walk."""
    tensors = instances_of(api.tensor_base) if api.tensor_base else []
    api.reclaim_wrappers(tensors)
    with suppress(Unavailable), api.without_overrides():
        tensors = _having_storage(api, tensors + _without_none(map_at_once(api.grad, tensors)))
        storages = map_at_once(api.storage, tensors) or ()
        addresses = map_at_once(api.data_address, tensors) or ()
        for storage, address in zip(storages, addresses, strict=True):
            if address and storage is not None:
                discard_if_owned(api, storage, address)


def _mark_unexplained(reader: TensorReader) -> None:
    """Mark the tensors and storages whose use counts exceed the users that were found."""
    api, findings = reader.api, reader.findings
    surplus: dict[int, int] = defaultdict(int)  # by node
    for seen in reader.tensors.values():
        uses = api.use_count(seen.tensor)
        if uses > 1 and seen.in_python:  # C++ then holds the Python object, once
            findings.explained.append(seen.node)
        if uses > 1 + seen.holders:
            surplus[seen.node] = uses - 1 - seen.holders
    unseen: dict[int, int] = defaultdict(int)  # tensors, by storage
    for identity, stored in reader.storages.seen.items():
        if (missing := api.storage_use_count(identity) - 1 - stored.tensors) > 0:
            unseen[identity] = missing

    for base, views in reader.views.items():
        if replayed := [view.node for view in views if view.is_replayed]:
            seen, others = reader.tensors[base], [v.node for v in views if not v.is_replayed]
            held = explain_replays(seen.node, seen.storage, replayed, others, surplus, unseen)
            add_replay_edges(findings, replayed, held)
    findings.unexplained += [node for node, count in surplus.items() if count > 0]
    for identity, count in unseen.items():
        if count > 0 and (memory := reader.storages.seen[identity].memory):
            memory.unexplained = True


class ApiReader:
    """One reading of torch's objects. Modes must be off while its methods run."""

    def __init__(self, api: Api, walked: WalkedHeap, findings: Findings) -> None:
        self._api, self._walked, self._findings = api, walked, findings
        self._tensors = TensorReader(api, walked, findings)

    def read(self, references: PythonReferences) -> None:
        """Read tensors, storages, and as much of the autograd graphs as is safe here."""
        api, walked, tensors, notes = self._api, self._walked, self._tensors, self._findings.notes
        if walked.mode.is_forked and dual_level(api) >= 0:
            api.call("_C._set_fwd_grad_enabled")(True)
        tensors.read_pending()
        if walked.mode.is_forked and api.is_supported:
            GraphReader(tensors, references, None).read()
        elif walked.mode in (Mode.FALLBACK, Mode.BESIDE_THREADS):
            notes += self._read_graphs_without_child(references)
        elif tensors.with_history and api.is_supported:
            notes.append("A tensor that only C++ holds has an autograd graph, which was not read.")
        tensors.storages.read_handles()
        tensors.storages.link_slices()
        if not api.is_supported:
            notes.append(
                f"Autograd graphs cannot be read through the API of torch {api.version}, so what "
                "they hold is missing or shows as held by native code."
            )
        if dual_level(api) >= 0:
            notes.append(
                "Forward-mode differentiation is on. Tangents that only an autograd graph or a "
                "tensor subclass keeps are missing or show as held by native code."
            )

    def _read_graphs_without_child(self, references: PythonReferences) -> list[str]:
        """Read as much of the graphs as is safe in this process. Returns notes on the rest."""
        walked, tensors, reason = self._walked, self._tensors, self._walked.plan.why_no_child
        if walked.mode is Mode.BESIDE_THREADS or tensors.skipped_grads:
            return [
                f"Gradients and autograd graphs were not read, because {reason} and other threads "
                "were running. What they hold is missing or shows as held by native code."
            ]
        wrapped = walked.count(GRAPH_TRAITS)
        if not self._api.is_supported or not (tensors.with_history or wrapped):
            return []
        # Every node that has a Python object already may lie below those read now.
        depth = max(0, SAFE_DEPTH - wrapped)
        graphs = GraphReader(tensors, references, depth)
        graphs.read()
        extent = f"only to a depth of {depth}" if graphs.was_cut_short else "without hooks"
        return [
            f"Autograd graphs were read {extent} and without checkpoint inputs, because "
            f"{reason}. What they hold beyond that is missing or shows as held by native code."
        ]

    def link_export(self, identity: int, holders: Sequence[int], name: str) -> bool:
        """Add edges from the holders of a DLPack export to the TensorImpl that it keeps."""
        reader = self._tensors
        if seen := reader.tensors.get(identity):
            seen.holders += 1
            reader.findings.edges += (Edge(node, seen.node, Kind.NATIVE, name) for node in holders)
            return True
        # torch may export an alias that has no Python object, and that only the export holds.
        for word in peek(identity, TENSOR_WORDS):
            if stored := reader.storages.seen.get(word):
                stored.tensors += 1
                stored.users += holders
                return True
        return False

    def finish(self, known: KnownObjects) -> Array:
        """Check the use counts, and return a table of `IdentityColumn`, ascending by tensor."""
        with suppress(Unavailable):
            _mark_unexplained(self._tensors)
        tensors = sorted(self._tensors.tensors.items())
        rows = [(key, seen.node, seen.storage, seen.is_gradient) for key, seen in tensors]
        return table(rows, IdentityColumn)

    def pin(self, pins: StoragePins) -> None:
        """Pin the storages that were seen."""
        pins.add({key: seen.storage for key, seen in self._tensors.storages.seen.items()})
