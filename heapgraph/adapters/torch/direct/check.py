"""Checks a layout: reads fresh probes with it, and compares the result with torch's API."""

# ruff: noqa: SLF001  (the private members are torch's)

from typing import Any

import numpy as np

from heapgraph.adapters.torch.direct.kinds import Sort
from heapgraph.adapters.torch.direct.layout import TorchLayout
from heapgraph.adapters.torch.direct.probes import LayoutMismatch, ProbeMaker
from heapgraph.adapters.torch.direct.tables import LinkColumn, ObjectColumn, ObjectReader
from heapgraph.adapters.torch.shared import type_and_bytes
from heapgraph.capture.plan import Mode
from heapgraph.system.memory import bytes_at, word_at


def _expect(name: str, found: object, expected: object) -> None:
    """Raise LayoutMismatch, naming what was read, unless it is as expected."""
    if found != expected:
        raise LayoutMismatch(f"{name} read wrongly")


class _ProbeReading:
    """What the direct reader finds when it starts from one tensor, which is row 0."""

    def __init__(self, layout: TorchLayout, tensor: Any) -> None:
        self.reader = ObjectReader(layout, Mode.CHILD)
        with self.reader as objects:
            address = word_at(id(tensor) + layout.at.tensor_wrapper)
            _expect("a tensor", objects.add(np.array([address]), Sort.TENSOR).tolist(), [0])
            self.tables = objects.read()
        self.objects = self.tables.objects

    def _targets(self, links: Any, row: int, label: str) -> list[int]:
        """Return the targets of the links from a row that have a label."""
        is_named = links[:, LinkColumn.LABEL] == self.reader.kinds.label(label)
        is_named &= links[:, LinkColumn.SOURCE] == row
        targets: list[int] = links[is_named, LinkColumn.TARGET].tolist()
        return targets

    def row(self, *path: str) -> int:
        """Follow links with these labels from the tensor, and return the row that they end at."""
        row = 0
        for label in path:
            row = (self._targets(self.tables.links, row, label) or [-1])[0]
            _expect(label, row >= 0, True)
        return row

    def expect_objects(self, path: list[str], addresses: list[int]) -> None:
        """Raise LayoutMismatch unless a path of labels leads to these C++ objects."""
        rows = self._targets(self.tables.links, self.row(*path[:-1]), path[-1])
        _expect(path[-1], self.objects[rows, ObjectColumn.ADDRESS].tolist(), addresses)

    def expect_python(self, path: list[str], things: list[object]) -> None:
        """Raise LayoutMismatch unless a path of labels leads to these Python objects."""
        found = self._targets(self.tables.references, self.row(*path[:-1]), path[-1])
        _expect(path[-1], found, list(map(id, things)))

    def type_names(self, rows: Any) -> list[str]:
        return [self.reader.kinds.names[kind] for kind in self.objects[rows, ObjectColumn.KIND]]


class _LayoutCheck:
    """Each method raises LayoutMismatch if a layout misreads some kind of probe."""

    def __init__(self, maker: ProbeMaker, layout: TorchLayout) -> None:
        self.make, self.api, self.layout, self.at = maker, maker.api, layout, layout.at

    def read(self, tensor: Any) -> _ProbeReading:
        """Read a probe tensor, and all that it leads to, with the layout under test."""
        return _ProbeReading(self.layout, tensor)

    def tensors(self) -> None:
        """Check how shapes, devices, storages and the parts of composite tensors are read."""
        api, make = self.api, self.make
        dtype = api.find("int32")
        tensors = [make.plain(2, 3, 1, 1, 1, 1, 2, dtype=dtype), make.plain(5, 7, device="meta")]
        tensors.append(make.functions.frombuffer(bytearray(24), dtype=dtype))
        for tensor in tensors:
            wrapper, alias = api.storage(tensor), make.methods.detach(tensor)
            reading = self.read(alias)
            objects, storage = reading.objects, reading.objects[0, ObjectColumn.STORAGE]
            name = str(tensor.dtype).removeprefix("torch.")
            shape = type_and_bytes(name, tensor.dtype.itemsize, tensor.shape)
            _expect("a shape", reading.tables.shapes[objects[0, ObjectColumn.SHAPE]], shape)
            devices = list(map(self.layout.devices.get, objects[[0, storage], ObjectColumn.DEVICE]))
            _expect("a device", devices, [tensor.device.type] * 2)
            key = api.storage_identity(wrapper)
            expected = {
                ObjectColumn.ADDRESS: key,
                ObjectColumn.DATA: api.data_address(tensor),
                ObjectColumn.NBYTES: wrapper.nbytes(),
                ObjectColumn.IS_RESIZABLE: api.storage_resizable(wrapper),
                ObjectColumn.USES: 3,  # two tensors and the wrapper
            }
            _expect("a storage", {at: objects[storage, at] for at in expected}, expected)
            _expect("a storage's wrapper", word_at(id(wrapper) + self.at.storage_wrapper), key)
            keys = word_at(api.identity(tensor) + self.at.tensor_keys)
            _expect("dispatch keys", keys, api.dispatch_keys(tensor).raw_repr())
            api.weak_ref(wrapper)
            _expect("a weak count", bytes_at(key + self.at.weak_count, 1)[:1], b"\2")
        for tensor in make.composites():
            reading = self.read(tensor)
            parts = self.layout.components[reading.type_names([0])[0]]
            sources = reading.tables.links[:, LinkColumn.SOURCE].tolist()
            _expect("a tensor's parts", sources.count(0), len(parts))

    def leaves(self) -> None:
        """Check how a leaf's gradient, hooks and accumulator, and a view's base, are read."""
        api, make, members = self.api, self.make, vars(self.api.tensor_base)
        leaf, grad, hooks, late_hooks = make.leaf(), make.plain(), {0: id}, {1: id}
        members["grad"].__set__(leaf, grad)
        members["_backward_hooks"].__set__(leaf, hooks)
        members["_post_accumulate_grad_hooks"].__set__(leaf, late_hooks)
        view = make.methods.view(leaf, 3)
        self.read(view).expect_objects(["._base"], [api.identity(leaf)])
        reading = self.read(leaf)
        reading.expect_objects([".grad"], [api.identity(grad)])
        reading.expect_python(["._backward_hooks"], [hooks])
        reading.expect_python(["._post_accumulate_grad_hooks"], [late_hooks])
        nodes = reading.objects[:, ObjectColumn.SORT] == Sort.NODE
        _expect("an accumulator", reading.type_names(nodes), ["AccumulateGrad"])
        fields = (self.at.wrapper_hooks, self.at.wrapper_accumulation_hooks)
        _expect("hooks", [word_at(id(leaf) + at) for at in fields], [id(hooks), id(late_hooks)])

    def nodes(self) -> None:
        """Check how an autograd node's saved tensors, edges, hooks and use count are read."""
        api, make = self.api, self.make
        first, second, hooks = make.leaf(), make.result(), {0: id}
        product = make.methods.mul(first, second)
        node = api.grad_fn(product)
        vars(api.tensor_base)["_backward_hooks"].__set__(product, hooks)
        node._register_hook_dict(product)
        after, before = node.register_hook(id), node.register_prehook(id)
        metadata = node.metadata
        reading = self.read(product)
        reading.expect_objects([".grad_fn"], [word_at(id(node) + self.at.node_wrapper)])
        reading.expect_objects([".grad_fn", "saved 'self'"], [api.identity(first)])
        reading.expect_objects([".grad_fn", "saved 'other'"], [api.identity(second)])
        reading.expect_objects([".grad_fn", ".next_functions", ".variable"], [api.identity(first)])
        reading.expect_python([".grad_fn", "hooks"], [after.hooks_dict_ref()])
        reading.expect_python([".grad_fn", "pre-hooks"], [before.hooks_dict_ref()])
        reading.expect_python([".grad_fn", "tensor hooks"], [hooks])
        reading.expect_python([".grad_fn", ".metadata"], [metadata])
        row = reading.row(".grad_fn", "saved 'other'", ".grad_fn")
        _expect("a node's count", reading.objects[row, ObjectColumn.USES], 2)  # tensor and edge
        _expect("a node's edges", reading.tables.links[:, LinkColumn.TARGET].tolist().count(row), 2)

        operand, index = make.plain(), make.plain(2, dtype=api.find("int64"))
        path = [".grad_fn", "in-place operation", "saved 'other'"]
        changed = make.changed_through_a_view(operand)
        self.read(changed).expect_objects(path, [api.identity(operand)])
        chosen = make.functions.index_put(make.result(), (index,), make.plain(2))
        self.read(chosen).expect_objects([".grad_fn", "saved 'indices'"], [api.identity(index)])

    def custom_functions(self) -> None:
        """Check how a custom autograd function's saved tensors and their hooks are read."""
        api, make = self.api, self.make
        inputs, packed = [make.result(), make.leaf()], object()
        path = [".grad_fn", "saved 'tensors'"]
        self.read(make.custom(*inputs)).expect_objects(path, list(map(api.identity, inputs)))
        pack, unpack = (lambda _: packed), (lambda value: value)
        result = make.packed(lambda: make.custom(*inputs), pack, unpack)
        reading = self.read(result)
        node = word_at(id(api.grad_fn(result)) + self.at.context_node)
        reading.expect_objects([".grad_fn"], [node])
        reading.expect_python(path, [packed] * 2)
        reading.expect_python([".grad_fn", "pack hook"], [pack] * 2)
        reading.expect_python([".grad_fn", "unpack hook"], [unpack] * 2)
        links = reading.tables.links
        following = reading._targets(links, reading.row(".grad_fn"), ".next_functions")
        addresses = reading.objects[following, ObjectColumn.ADDRESS].tolist()
        reading.expect_objects([".grad_fn", "grad_fn of a saved tensor"], addresses)

    def forward_mode(self) -> None:
        """Check how forward-mode tangents and bases are read."""
        api, make = self.api, self.make
        tangent = make.plain()
        dual = make.dual(make.leaf(), tangent)
        self.read(dual).expect_objects(["forward-mode tangent"], [api.identity(tangent)])
        view = make.methods.view(dual, 3)
        self.read(view).expect_objects(["forward-mode base"], [api.identity(dual)])
        self.read(make.methods.exp(dual)).row(".grad_fn", "forward-mode tangent")


def check(maker: ProbeMaker, layout: TorchLayout) -> None:
    """Raise LayoutMismatch unless every offset of the layout gives what torch's API does."""
    probes = _LayoutCheck(maker, layout)
    probes.tensors()
    probes.leaves()
    probes.nodes()
    probes.custom_functions()
    probes.forward_mode()
