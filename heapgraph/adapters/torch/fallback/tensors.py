"""Reads tensors: their shapes, their storages, and the other tensors that they hold in C++."""

from collections import defaultdict, deque
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from heapgraph.adapters.torch.api import Api, Unavailable
from heapgraph.adapters.torch.fallback.storages import StorageReader
from heapgraph.adapters.torch.shared import TENSOR_TRAITS, mkldnn_memory, type_and_bytes
from heapgraph.capture.findings import Claim, Edge, Findings, NewNode, TensorRecord, node_like
from heapgraph.capture.walked import WalkedHeap
from heapgraph.graph.labels import TensorType
from heapgraph.graph.schema import Kind, Trait
from heapgraph.system._process import map_at_once


class TensorLayout(Enum):
    """Where a tensor keeps its elements."""

    DENSE = auto()
    COORDINATE = auto()
    COMPRESSED = auto()
    NESTED = auto()
    MKLDNN = auto()
    FUNCTORCH = auto()


LAYOUT_BY_DISPATCH_KEY = [
    ("FuncTorchGradWrapper", TensorLayout.FUNCTORCH),
    ("FuncTorchBatched", TensorLayout.FUNCTORCH),
    ("SparseCsr", TensorLayout.COMPRESSED),
    ("Sparse", TensorLayout.COORDINATE),
    ("Mkldnn", TensorLayout.MKLDNN),
    ("NestedTensor", TensorLayout.NESTED),
]
WITH_STORAGE = (TensorLayout.DENSE, TensorLayout.NESTED)
COMPONENTS = {
    TensorLayout.COORDINATE: ("_values", "_indices"),
    TensorLayout.COMPRESSED: ("values", "crow_indices", "col_indices"),
    TensorLayout.NESTED: (
        "_nested_tensor_size",
        "_nested_tensor_strides",
        "_nested_tensor_storage_offsets",
    ),
}
BY_COLUMNS = ("values", "ccol_indices", "row_indices")  # the components of the other compression


@dataclass(slots=True)
class SeenTensor:
    """A tensor that has a node."""

    tensor: Any
    node: int
    in_python: bool  # it had a Python object before the capture
    holders: int = 0  # references found in C++
    storage: int = 0
    is_gradient: bool = False
    is_replayed: bool = False  # a view that torch makes again by an operator, not by strides


class TensorReader:
    """Makes a node of every tensor that it is shown, with or without a Python object."""

    def __init__(self, api: Api, walked: WalkedHeap, findings: Findings) -> None:
        self.api, self.walked, self.findings = api, walked, findings
        self.storages = StorageReader(api, walked, findings)
        self.tensors: dict[int, SeenTensor] = {}  # by the address of the TensorImpl
        self.views: dict[int, list[SeenTensor]] = defaultdict(list)  # by their base
        self.unread: deque[SeenTensor] = deque()
        self.with_history: list[SeenTensor] = []  # these may have a grad_fn
        self.may_have_grad: list[SeenTensor] = []
        self.skipped_grads = False  # because other threads were running
        self._layouts: dict[int, tuple[TensorLayout, bool, bool]] = {}
        self._types: dict[tuple[Any, Any], tuple[TensorType, int]] = {}
        self._kinds: dict[int, NewNode] = {}
        self._dual_level = dual_level(api) if walked.mode.is_forked else -1
        for tensor, node, _ in walked.with_trait(Trait.TENSOR):
            seen = self.tensors[api.identity(tensor)] = SeenTensor(tensor, node, True)
            self.unread.append(seen)

    def add_node(self, thing: object, traits: int) -> int:
        """Add a node that has the type of a live object, and return its id."""
        kind = self._kinds.get(id(type(thing)))
        if kind is None:
            kind = self._kinds[id(type(thing))] = node_like(thing, traits)
        return self.findings.add_node(kind)

    def add_holder(
        self, source: int, tensor: Any, name: str, kind: Kind = Kind.NATIVE
    ) -> SeenTensor:
        """Record that `source` is one of the tensor's users in C++."""
        identity = self.api.identity(tensor)
        seen = self.tensors.get(identity)
        if seen is None:
            seen = SeenTensor(tensor, self.add_node(tensor, TENSOR_TRAITS), False)
            self.tensors[identity] = seen
            self.unread.append(seen)
        seen.holders += 1
        self.findings.edges.append(Edge(source, seen.node, kind, name))
        return seen

    def read_pending(self) -> None:
        """Read the tensors that are waiting, and all that they lead to without a graph."""
        while self.unread or self.may_have_grad:
            if not self.unread:
                self._read_grads()
                continue
            seen, has_failed = self.unread.popleft(), False
            for read in (self._read_metadata, self._read_links):
                try:
                    read(seen)
                except Unavailable:
                    continue  # one note names all the calls that are missing
                except Exception as error:
                    self.findings.count_unreadable("tensor", error, 0 if has_failed else 1)
                    has_failed = True

    def _layout(self, tensor: Any) -> tuple[TensorLayout, bool, bool]:
        """Return a tensor's layout, whether Python may override its getters, and if it is lazy."""
        keys = self.api.dispatch_keys(tensor)
        known = self._layouts.get(keys.raw_repr())
        if known is None:
            names = repr(keys)
            matches = (layout for key, layout in LAYOUT_BY_DISPATCH_KEY if key in names)
            layout = next(matches, TensorLayout.DENSE)
            in_python = "Python," in names or "Python)" in names
            is_lazy = "Conjugate" in names or "Negative" in names
            known = self._layouts[keys.raw_repr()] = layout, in_python, is_lazy
        return known

    def _cached_type_and_bytes(self, dtype: Any, sizes: Any) -> tuple[TensorType, int]:
        key = (dtype, sizes)
        known = self._types.get(key)
        if known is None:
            name = str(dtype).removeprefix("torch.")
            known = self._types[key] = type_and_bytes(name, dtype.itemsize, sizes)
        return known

    def _read_metadata(self, seen: SeenTensor) -> None:
        """Record a tensor's dtype, shape, device and storage, and any tensors inside it."""
        api, tensor = self.api, seen.tensor
        layout, overridable, is_lazy = self._layout(tensor)
        device = ""
        if layout in WITH_STORAGE and api.has_storage(tensor):
            seen.storage = api.storage_identity_of(tensor)
            device = self.storages.add_user(seen.node, tensor)
        if not overridable:
            device = device or str(api.device(tensor))
        has_shape = not overridable and layout is not TensorLayout.NESTED
        dtype, base = api.dtype(tensor), api.base(tensor)
        kind, nbytes = self._cached_type_and_bytes(dtype, api.shape(tensor) if has_shape else None)
        is_view = base is not None
        seen.is_replayed = is_view and (overridable or is_lazy or api.dtype(base) is not dtype)
        record = TensorRecord(seen.node, device or "unknown", kind, nbytes, is_view)
        self.findings.tensors.append(record)
        if overridable:
            return
        if layout is not TensorLayout.DENSE:
            self._read_components(seen, layout, device)
        elif self._dual_level >= 0:
            self._read_forward_mode_tangent(seen)

    def _read_components(self, seen: SeenTensor, layout: TensorLayout, device: str) -> None:
        """Record the memory or the inner tensors of a sparse, nested, MKL-DNN or wrapped tensor."""
        api, tensor = self.api, seen.tensor
        accessors = COMPONENTS.get(layout, ())
        if layout is TensorLayout.FUNCTORCH:
            self.add_holder(seen.node, api.unwrapped(tensor), "wrapped tensor")
        elif layout is TensorLayout.MKLDNN:
            self.findings.memories.append(mkldnn_memory(api, tensor, seen.node))
        elif layout is TensorLayout.COMPRESSED and str(api.layout(tensor)).endswith("sc"):
            accessors = BY_COLUMNS
        elif layout is TensorLayout.NESTED and device != "cpu":
            return  # its tables of sizes are small, and asking for them calls the device's driver
        for accessor in accessors:
            self.storages.add_user(seen.node, api.call(f"_C.TensorBase.{accessor}")(tensor))

    def _read_forward_mode_tangent(self, seen: SeenTensor) -> None:
        _, tangent = self.api.call("_unpack_dual")(seen.tensor, level=self._dual_level)
        if tangent is not None:
            self.add_holder(seen.node, tangent, "forward-mode tangent")

    def _read_links(self, seen: SeenTensor) -> None:
        """Add a tensor's edges to its base and hooks, and queue it for its graph and gradient."""
        api, tensor = self.api, seen.tensor
        base = api.base(tensor)
        if base is not None:
            self.add_holder(seen.node, base, "._base")
            self.views[api.identity(base)].append(seen)
        if api.requires_grad(tensor):
            # Asking a view whether it is a leaf can rebuild its node.
            is_leaf = base is None and api.is_leaf(tensor)
            if seen.in_python:
                # The Python object refers to each dict of hooks. A leaf's C++ side does so too.
                hooks, accumulation_hooks = api.hooks(tensor), api.accumulation_hooks(tensor)
                self.name_hooks(seen.node, hooks, "._backward_hooks", 2 if is_leaf else 1)
                self.name_hooks(seen.node, accumulation_hooks, "._post_accumulate_grad_hooks", 2)
            if not is_leaf:
                self.with_history.append(seen)
                if not api.retains_grad(tensor):
                    return  # `.grad` would warn
        self.may_have_grad.append(seen)

    def _read_grads(self) -> None:
        """Link the waiting tensors to their gradients, unless another thread may be freeing one."""
        # torch lets go of the GIL while it does that.
        owners, self.may_have_grad = self.may_have_grad, []
        tensors = [seen.tensor for seen in owners]
        grads = map_at_once(self.api.grad, tensors, not self.walked.mode.is_forked)
        self.skipped_grads |= grads is None
        for seen, grad in zip(owners, grads or (), strict=False):
            if grad is not None:
                self.add_holder(seen.node, grad, ".grad", Kind.NATIVE_ATTRIBUTE).is_gradient = True

    def name_hooks(self, source: int, hooks: object, name: str, references: int = 1) -> None:
        """Record the references that C++ has to a dict of hooks."""
        if hooks is not None and (node := self.walked.node_of(hooks)) >= 0:
            edge = Edge(source, node, Kind.NATIVE, name, Claim.PRESUMED, references)
            self.findings.edges.append(edge)


def dual_level(api: Api) -> int:
    """Return the open level of forward-mode differentiation, or -1."""
    level = api.find("autograd.forward_ad._current_level")
    return level if type(level) is int else -1
