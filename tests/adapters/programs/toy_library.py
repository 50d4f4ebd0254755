"""A very small array library, and its adapter. `LIVE` is the ground truth of its memory."""

import contextlib
import inspect
import itertools

from heapgraph.capture.findings import MemoryRange, TensorRecord
from heapgraph.capture.protocol import Adapter, Finder, Reader
from heapgraph.capture.tables import MemoryColumn
from heapgraph.capture.walked import TraitRule
from heapgraph.graph.labels import TensorType
from heapgraph.graph.schema import Trait

SLOT = 2**20  # every array has one, and the lowest free one is reused
LIVE, STACKS, LISTENERS, RECORDING, HISTORY_DEVICES = {}, {}, [], [], []
SERIALS = itertools.count(1)


class ToyOutOfMemory(Exception):
    pass


class Array:
    __slots__ = ("address", "nbytes", "serial")

    def __init__(self, nbytes):
        self.address, self.nbytes, self.serial = 0, 0, next(SERIALS)
        if nbytes > SLOT:
            for listener in LISTENERS:
                listener.allocation_failed()
            error = ToyOutOfMemory()
            for listener in LISTENERS:
                listener.error_raised(error)
            raise error
        self.address = next(a for a in itertools.count(SLOT, SLOT) if a not in LIVE)
        self.nbytes = LIVE[self.address] = nbytes
        if RECORDING or HISTORY_DEVICES:
            STACKS[self.serial] = f"toy.py:1 in {inspect.currentframe().f_back.f_code.co_name}"

    def __del__(self):
        LIVE.pop(self.address, None)
        STACKS.pop(self.serial, None)


class ToyFinder(Finder):
    def __init__(self, serials):
        self._serials = serials

    def pinned(self):
        return self._serials  # none is ever used again


class ToyReader(Reader):
    name, version = "toy", "1.0"

    def rules(self):
        return [TraitRule(Array, Trait.TENSOR | Trait.INSPECT)]

    def read(self, walked, findings, references):
        for array, node, _ in walked.with_trait(Trait.TENSOR):
            if array.nbytes:
                kind, stack = TensorType("uint8", (array.nbytes,)), STACKS.get(array.serial, "")
                findings.tensors.append(TensorRecord(node, "toy:0", kind, array.nbytes, False))
                place = "toy:0", array.address, array.nbytes
                findings.memories.append(MemoryRange(*place, [node], array.serial, stack=stack))

    def finder(self, findings, storages):
        ranges = findings.rows("ranges")
        is_toys = ranges[:, MemoryColumn.DEVICE] == findings.text("toy:0")
        return ToyFinder(ranges[is_toys, MemoryColumn.KEY])


class ToyAdapter(Adapter):
    module = __name__

    def reader(self):
        return ToyReader()

    def device_types(self):
        return ["toy"]

    def keep_history(self, devices):
        HISTORY_DEVICES[:] = devices

    @contextlib.contextmanager
    def record_allocations(self):
        RECORDING.append(True)
        yield
        RECORDING.pop()

    def is_out_of_memory(self, error):
        return isinstance(error, ToyOutOfMemory)

    def observe_out_of_memory(self, listener):
        LISTENERS.append(listener)
        return lambda: LISTENERS.remove(listener)
