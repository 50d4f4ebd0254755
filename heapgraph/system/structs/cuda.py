"""The layouts of what torch and NCCL keep on the host about memory on a GPU."""

from typing import NamedTuple

import numpy as np

from heapgraph.graph.schema import Array
from heapgraph.system._memory import peek, words_at
from heapgraph.system._process import maps_at_fork, parse_maps, read_file
from heapgraph.system.memory import WORD, bytes_at, fields, word_at

MAP_ROOT, MAX_WORKSPACES = 2 * WORD, 2**16  # of libstdc++'s std::map
# A node of it has its colour, three links, a key of stream and handle, a DataPtr, and then a size.
NODE_WORDS = 11
SENT_COUNTER, SENT_DATA = 5 * WORD, 6 * WORD  # in a CudaIPCSentData, which starts with a string
COUNTER_FILE = b"/torch_"  # how that string starts
COMMUNICATOR_MAGIC = 0x0280028002800280  # the first word of an ncclComm


class Workspace(NamedTuple):
    """The memory that torch has given cuBLAS for one handle and one stream."""

    address: int
    handle: int
    stream: int
    device: int
    nbytes: int  # only if the release of torch stores it


def workspaces_in(table: int) -> list[Workspace]:
    """Read the entries of one of torch's maps from handle and stream to workspace."""
    found, waiting = list[Workspace](), [word_at(table + MAP_ROOT)]
    while waiting and len(found) < MAX_WORKSPACES:
        node = waiting.pop()
        if node and (words := peek(node, NODE_WORDS)):
            _, _, left, right, stream, handle, address, _, _, device, nbytes = words
            found.append(Workspace(address, handle, stream, device >> 8 & 0xFF, nbytes))
            waiting += [left, right]
    return found


def are_received(flags: Array) -> Array:
    """Tell which StorageImpls came by CUDA IPC, from the address of each one's `resizable_`."""
    after = flags + 1
    found: Array = words_at(after - after % WORD) >> 8 * (after % WORD) & 0xFF == 1
    return found


def deleter_words(data_pointers: Array) -> Array:
    """Return both words that follow each DataPtr's data. One is its deleter's context."""
    return fields(data_pointers, WORD, 2).reshape(-1)


def sent_records(candidates: Array, sorted_data: Array) -> dict[int, int]:
    """Find the CudaIPCSentData among some addresses that are about any of some device addresses.

    Returns the address of its count of consumers, by the device address.
    """
    (data,) = fields(candidates, SENT_DATA)
    at = np.minimum(np.searchsorted(sorted_data, data), len(sorted_data) - 1)
    matching = candidates[sorted_data[at] == data].tolist() if len(sorted_data) else []
    return {
        word_at(each + SENT_DATA): word_at(each + SENT_COUNTER)
        for each in matching
        if bytes_at(word_at(each), 1).startswith(COUNTER_FILE)
    }


def shared_counters(addresses: list[int]) -> list[int | None]:
    """Read words of shared memory, or None. A forked child has none, so it reads their file."""
    if not addresses or not (mappings := parse_maps(maps_at_fork())):
        return list(map(word_at, addresses))
    counters = dict[int, int]()
    for each in mappings:
        if each.inode and (inside := [a for a in addresses if each.start <= a < each.end]):
            content = read_file(each.path)[each.offset :]
            words = {a: content[a - each.start :][:WORD] for a in inside}
            counters |= {a: int.from_bytes(word, "little") for a, word in words.items() if word}
    return list(map(counters.get, addresses))


def communicators_among(blocks: Array) -> list[int]:
    """Return the starts of those of malloc's blocks that are NCCL's communicators."""
    found: list[int] = blocks[words_at(blocks) == COMMUNICATOR_MAGIC].tolist()
    return found
