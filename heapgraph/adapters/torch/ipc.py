"""Finds the storages that have been sent to another process by CUDA IPC, or received from one."""

import numpy as np

from heapgraph.adapters.torch.direct.layout import Offsets
from heapgraph.capture.findings import Findings, MemoryRange, NewNode
from heapgraph.capture.tables import MemoryColumn
from heapgraph.graph.schema import AbsentReason, Array, Trait
from heapgraph.graph.sets import is_among
from heapgraph.system.memory import are_pointers
from heapgraph.system.structs.cuda import are_received, deleter_words, sent_records, shared_counters

# A consumer keeps the memory through this variable of torch's. libraries/torch.py has the advice.
CONSUMERS = "torch::cuda_ipc_global_entities"


def _add_consumers(findings: Findings) -> int:
    """Add a root that stands for the processes to which tensors were sent."""
    node = findings.add_node(NewNode(0, "C++ variable", "", Trait.NATIVE_HOLDER))
    findings.add_rows("labels", node, findings.text(CONSUMERS))
    findings.unexplained.append(node)
    return node


def mark_shared(findings: Findings, at: Offsets) -> None:
    """Mark the received storages as absent, and the sent ones as held while a consumer has them."""
    ranges = findings.rows("ranges")
    on_gpus = [number for text, number in findings.texts.items() if text.startswith("cuda:")]
    is_wanted = is_among(ranges[:, MemoryColumn.DEVICE], on_gpus)
    # Of torch's storages, the key is the address of the StorageImpl.
    is_wanted &= are_pointers(ranges[:, MemoryColumn.KEY]) & (
        ranges[:, MemoryColumn.IS_HANDLE] == 0
    )
    rows = np.flatnonzero(is_wanted)
    keys, data = ranges[rows, MemoryColumn.KEY], ranges[rows, MemoryColumn.ADDRESS]
    is_received = are_received(keys + at.storage_resizable)
    findings.add_rows("absent", rows[is_received], AbsentReason.IMPORTED)
    sent = sent_records(deleter_words(keys[~is_received] + at.storage_data), np.sort(data))
    counters = zip(sent, shared_counters(list(sent.values())), strict=True)
    if waiting := [address for address, count in counters if count != 0]:
        findings.add_rows("uses", _add_consumers(findings), rows[is_among(data, waiting)])


def add_uncollected(findings: Findings, unexplained: list[MemoryRange], blocks: Array) -> None:
    """Add the sent tensors that the program has dropped, and that torch keeps for a consumer.

    They are among the allocator's `unexplained` blocks, and their records among malloc's `blocks`.
    """
    addresses = np.sort(np.array([each.address for each in unexplained], np.int64))
    if not len(addresses) or not (sent := sent_records(blocks, addresses)):
        return
    node = _add_consumers(findings)
    findings.add_rows("searched", node)
    for memory in unexplained:
        if memory.address in sent:
            memory.users.append(node)
            findings.memories.append(memory)
    findings.tabulate()
