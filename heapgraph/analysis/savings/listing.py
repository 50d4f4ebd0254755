"""Lists all the savings of a snapshot."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from heapgraph._devices import device_matches
from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.holders.listing import holder_of
from heapgraph.analysis.host.ledger import parts_of
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.paths.nodes import reference_ending_in
from heapgraph.analysis.savings.copies import spare_copies
from heapgraph.analysis.savings.finished import finished_trainings
from heapgraph.analysis.savings.program import ProgramCode
from heapgraph.analysis.savings.saving import MIN_BYTES, Saving, Waste
from heapgraph.analysis.savings.training import Training
from heapgraph.analysis.savings.trimming import lasting_trim
from heapgraph.analysis.savings.untrained import untrained_models
from heapgraph.analysis.savings.views import pinning_slices
from heapgraph.graph.parts import Part
from heapgraph.graph.schema import Array
from heapgraph.graph.sets import distinct, is_among
from heapgraph.results.holder import Holder

MIN_SHARE_OF_TENSORS = 0.03  # on the saving's device
MIN_SHARE_OF_RESIDENT = 0.01


def _min_bytes(heap: Heap, device: str) -> float:
    """Return the size below which a saving is negligible beside the job's memory on a device."""
    tensors = heap.memory.nbytes(heap.memory.storages(device)).sum()
    parts = parts_of(heap)
    resident = parts.total() - parts[Part.OWN] - parts[Part.MALLOC_FREE] if device == "cpu" else 0
    return float(max(MIN_BYTES, MIN_SHARE_OF_TENSORS * tensors, MIN_SHARE_OF_RESIDENT * resident))


def _largest_holder(attribution: Attribution, storages: Array) -> Holder:
    members = np.flatnonzero(is_among(attribution.storages, storages))
    members, bounds, sizes = attribution.grouped(members)
    at = int(sizes.argmax())
    return holder_of(attribution, members[bounds[at] : bounds[at + 1]])


def _by_device(
    attribution: Attribution, found: Iterable[Waste], device: str | None
) -> list[Saving]:
    """Turn each waste into a saving for each device, without the storages of an earlier one."""
    heap, memory, listed = attribution.heap, attribution.heap.memory, []
    unclaimed = attribution.storages
    for waste in found:
        sizes = memory.nbytes(waste.storages) - (0 if waste.copied is None else waste.copied)
        numbers = memory.device_numbers(waste.storages)
        is_wanted = is_among(waste.storages, unclaimed) & memory.on_device(numbers, device)
        unclaimed = unclaimed[~is_among(unclaimed, waste.storages)]
        references = tuple(reference_ending_in(heap, edge) for edge in waste.edges)
        for number in distinct(numbers[is_wanted]).tolist():
            is_here, name = is_wanted & (numbers == number), heap.graph.facts.devices[number]
            holder = _largest_holder(attribution, waste.storages[is_here])
            nbytes = int(sizes[is_here].sum())
            listed.append(Saving(name, nbytes, waste.summary, waste.advice, holder, references))
    return sorted(listed, key=lambda saving: -saving.nbytes)


def untrained_savings(attribution: Attribution, device: str) -> list[Saving]:
    """List what models keep on a device while an optimizer trains only others, largest first."""
    training = Training(ProgramCode(attribution.heap))
    found = untrained_models(training) if len(training.optimized) else ()
    return _by_device(attribution, found, device)


def savings(attribution: Attribution, device: str | None) -> list[Saving]:
    """List the savings on a device, or on all, largest first. No byte is in two of them."""
    heap, training = attribution.heap, Training(ProgramCode(attribution.heap))
    kinds = chain(
        untrained_models(training),
        finished_trainings(training),
        spare_copies(training, attribution),
        pinning_slices(training.program, attribution),
    )
    found = _by_device(attribution, kinds, device)
    if device_matches("cpu", device) and (trim := lasting_trim(training)):
        found.append(trim)
    found = [each for each in found if each.nbytes >= _min_bytes(heap, each.device)]
    return sorted(found, key=lambda saving: -saving.nbytes)
