"""Sums up one snapshot."""

from functools import partial

import numpy as np

from heapgraph._devices import device_matches
from heapgraph._wording import PYTHON, printable
from heapgraph.analysis.fragmentation.failure import out_of_memory
from heapgraph.analysis.fragmentation.free_blocks import fragmentation
from heapgraph.analysis.gpu.memory import gpu_memories
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.listing import holders
from heapgraph.analysis.holders.objects import ObjectAttribution, under_large_roots
from heapgraph.analysis.host.resident import host_memory
from heapgraph.analysis.index.heap import VERDICTS, Heap
from heapgraph.analysis.index.parallel import in_parallel
from heapgraph.analysis.modules.by_module import by_module, shares_on
from heapgraph.analysis.paths.blind_spots import snapshot_notes
from heapgraph.analysis.paths.running import step_frames
from heapgraph.graph.arrays import Graph
from heapgraph.graph.schema import Array, DescriptorColumn
from heapgraph.graph.search import ids
from heapgraph.graph.sets import distinct
from heapgraph.libraries.table import Role
from heapgraph.results.fragmentation import OutOfMemory
from heapgraph.results.holder import HolderList
from heapgraph.results.modules import ModuleList
from heapgraph.results.overview import DeviceTotal, Origin, Overview, TypeTotal

# Less than this, in Python objects, is what any program or any import has.
MIN_USERS_BYTES, MIN_LIBRARY_BYTES = 2**20, 2**23
MIN_SHARE = 0.01  # of the tensors' host memory
MIN_SAVED_SHARE = 0.1  # of all memory, for a graph that is no collection's to mean a step


def overview(attribution: Attribution, device: str | None = None) -> Overview:
    """Summarise a snapshot's totals and holders, on one device or on all."""
    heap, nodes = attribution.heap, ids()
    if device is None:
        nodes = under_large_roots(heap, MIN_USERS_BYTES, MIN_LIBRARY_BYTES)
    rest = partial(_overview, attribution, device, nodes)
    if device != PYTHON and len(nodes) < heap.graph.node_count // 4:
        return rest()
    # There will be rows of Python objects, which need the whole dominator tree for what they share.
    return in_parallel(heap.graph, lambda: attribution.dominance, rest)[1]


def _overview(attribution: Attribution, device: str | None, objects: Array) -> Overview:
    """Build the `Overview`. `objects` are the Python objects that may be in a notable holder."""
    heap = attribution.heap
    allocators, workspaces = heap.graph.facts.allocators, heap.graph.facts.workspaces
    is_python, failure = device == PYTHON, out_of_memory(attribution, device)
    return Overview(
        origin=origin(heap.graph),
        types=_type_totals(heap),
        devices=_device_totals(heap, device),
        allocators={name: allocators[name] for name in allocators if device_matches(name, device)},
        workspaces={n: size for n, size in workspaces.items() if device_matches(n, device)},
        gpus=gpu_memories(heap.graph, device),
        holders=ObjectAttribution(attribution).listing()
        if is_python
        else holders(attribution, device),
        python_holders=_notable_object_holders(attribution, objects),
        failure=failure,
        modules=_modules_in_step(attribution, device, failure),
        fragmentation=list(fragmentation(attribution, device)),
        host=host_memory(attribution) if is_python or device_matches("cpu", device) else None,
        mapped=heap.memory.mapped(heap.memory.storages(device)),
        notes=snapshot_notes(heap),
    )


def _modules_in_step(
    attribution: Attribution, device: str | None, failure: OutOfMemory | None
) -> ModuleList | None:
    """Total memory by module if a step is running, has failed or awaits backward(); else None."""
    heap, in_graph = attribution.heap, attribution.roles == Role.ACTIVATIONS
    sizes, outputs = heap.memory.nbytes(attribution.storages), attribution.heads[in_graph]
    is_awaited = len(distinct(outputs)) == len(distinct(attribution.fingerprints[in_graph]))
    is_awaited = is_awaited and sizes[in_graph].sum() > MIN_SAVED_SHARE * sizes.sum()
    if failure is None and not is_awaited and not len(step_frames(heap)):
        return None
    device = failure.device if device is None and failure is not None else device
    return by_module(heap, shares_on(attribution, device)) or None


def _notable_object_holders(attribution: Attribution, nodes: Array) -> HolderList:
    """List the holders of Python objects that are large, both outright and beside the tensors."""
    if not len(nodes):
        return HolderList(np.empty(0, np.int64), [].__getitem__, is_growth=False)
    objects = ObjectAttribution(attribution, nodes)
    min_bytes = np.where(objects.is_users, MIN_USERS_BYTES, MIN_LIBRARY_BYTES)
    in_host = attribution.heap.memory.storages("cpu")
    min_bytes = np.maximum(min_bytes, MIN_SHARE * attribution.heap.memory.nbytes(in_host).sum())
    return objects.listing(np.flatnonzero(objects.sizes >= min_bytes))


def origin(graph: Graph) -> Origin:
    """Return when, and in which process, a snapshot was taken."""
    facts = graph.facts
    rank = facts.rank if facts.rank >= 0 else None
    name, parent = printable(facts.name, 80), facts.parent or None
    return Origin(facts.created, facts.pid, rank, facts.versions, facts.redacted, name, parent)


def _device_totals(heap: Heap, device: str | None) -> dict[str, DeviceTotal]:
    """Count each device's storages, and sum their bytes by verdict."""
    storages = heap.memory.storages(device)
    numbers, sizes = heap.memory.device_numbers(storages), heap.memory.nbytes(storages)
    verdicts, totals = heap.verdicts(storages), {}
    for number in distinct(numbers):
        here = numbers == number
        sums = {v: int(sizes[here & (verdicts == at)].sum()) for at, v in enumerate(VERDICTS)}
        by_verdict = {verdict: nbytes for verdict, nbytes in sums.items() if nbytes}
        totals[heap.graph.facts.devices[number]] = DeviceTotal(int(here.sum()), by_verdict)
    return {name: totals[name] for name in sorted(totals)}


def _type_totals(heap: Heap) -> list[TypeTotal]:
    """Count the objects of each type and sum their sizes, largest first."""
    graph, objects = heap.graph, heap.graph.object_count
    counts = np.bincount(graph.descriptor[:objects], minlength=len(graph.descriptors))
    np.subtract.at(counts, graph.descriptor[np.flatnonzero(~heap.visible[:objects])], 1)
    types = graph.descriptors[:, DescriptorColumn.TYPE]
    sizes = counts * graph.descriptors[:, DescriptorColumn.SIZE]
    numbers = np.bincount(types, counts, len(graph.types)).astype(np.int64)
    nbytes = np.bincount(types, sizes, len(graph.types)).astype(np.int64)
    present = np.flatnonzero(numbers)
    names = map(graph.qualified_name, present.tolist())
    totals = map(TypeTotal, names, numbers[present].tolist(), nbytes[present].tolist())
    return sorted(totals, key=lambda total: (-total.nbytes, total.name))
