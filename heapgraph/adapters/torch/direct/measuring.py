"""Measures torch's layout, by searching probes for the values that its API reports of them."""

# ruff: noqa: SLF001  (the private members are torch's)

import ctypes
import sys
from typing import Any

from heapgraph.adapters.torch.direct.kinds import NODE_TYPE, TENSOR_TYPE, WRAPPERS
from heapgraph.adapters.torch.direct.layout import TorchLayout
from heapgraph.adapters.torch.direct.probes import (
    SAMPLES,
    LayoutMismatch,
    ProbeMaker,
    cpp_class_name_at,
    instance_value,
    offset_of,
    offset_of_list,
    offset_of_object,
    offset_where,
)
from heapgraph.adapters.torch.direct.saved_slots import measure_saved_slots
from heapgraph.libraries import torch as torch_table
from heapgraph.system import cpython
from heapgraph.system.cxx.rtti import ancestry
from heapgraph.system.glibc.layout import chunk_size_of
from heapgraph.system.memory import WORD, bytes_at, word_at
from heapgraph.system.structs.torch import USUAL_SIZES, VERSION_COUNTER_BYTES, code_of

MORE_USERS = 7  # added to a probe, so that its use count stands out
# How far a field is looked for, and which of a node's words may point to its count.
TANGENT_TABLE_WORDS, TANGENT_ENTRY_WORDS, COMPONENT_WORDS = 6, 3, 4
COUNT_BLOCK_WORDS = (1, 2, 3)
EACH = range(SAMPLES)


def _uint32s_at(address: int) -> list[int]:
    return list(memoryview(bytes_at(address, 4)).cast("I"))


def _risen_offset(before: list[int], after: list[int], amount: int) -> int | None:
    """Return the offset of the 32-bit count that has risen by `amount`, or None."""
    pairs = enumerate(zip(before, after, strict=False))
    return next((4 * at for at, (old, new) in pairs if new - old == amount), None)


def _has_cpp_type(address: int, mangled: str) -> bool:
    return mangled in ancestry(word_at(address))


class LayoutMeasurer:
    """Fills in a layout. Each step may use what the earlier ones have found."""

    def __init__(self, maker: ProbeMaker) -> None:
        self.make, self.api, self.layout = maker, maker.api, TorchLayout()
        self.at = self.layout.at

    def measure(self) -> TorchLayout:
        """Measure all of torch's layout. Raises LayoutMismatch if a field is not found."""
        self._measure_codes()
        self._measure_tensor_offsets()
        self._measure_storage_offsets()
        self._measure_use_count_offsets()
        self._measure_autograd_meta_offsets()
        self._measure_autograd_node_offsets()
        self._measure_hook_offsets()
        self._measure_custom_function_offsets()
        self._measure_saved_variable_offsets()
        self._measure_tangent_offsets()
        self._measure_component_offsets()
        self._measure_malloc_sizes()
        self.layout.saved = measure_saved_slots(self.api, self.at)
        return self.layout

    def _meta_of(self, tensor: Any) -> int:
        """Return the address of a tensor's AutogradMeta."""
        return word_at(self.api.identity(tensor) + self.at.tensor_meta)

    def _node_of(self, tensor: Any) -> int:
        """Return the address of a tensor's autograd node."""
        return word_at(self._meta_of(tensor) + self.at.meta_grad_fn)

    def _measure_codes(self) -> None:
        """Record the numbers by which C++ knows each dtype and device type, and the Python key."""
        torch, layout = self.api.torch, self.layout
        for value in vars(torch).values():
            if type(value) is torch.dtype:
                name = str(value).removeprefix("torch.")
                layout.dtypes[code_of(value)] = name, value.itemsize
        vendors = self.api.call("_C._get_privateuse1_backend_name")()
        for name in ("cpu", *torch_table.TABLE.device_types, vendors):
            try:
                device = torch.device(name)
            except RuntimeError:  # not in this release
                continue
            layout.devices[code_of(device)] = "" if name == vendors else name
        keys = self.api.call("_C.DispatchKeySet")(self.api.find("_C.DispatchKey").Python)
        layout.python_key = keys.raw_repr()

    def _device_code(self, name: str) -> bytes:
        """Return the two bytes by which C++ stores a device of this type."""
        (code,) = (code for code, known in self.layout.devices.items() if known == name)
        return bytes([code, 255])  # with no index

    def _measure_tensor_offsets(self) -> None:
        api, at, make = self.api, self.at, self.make
        dtypes = [api.find(name) for name in ("float64", "int16", "bool")]
        devices = ["cpu", "meta", "cpu"]
        tensors = [make.plain(*[3] * (n + 2), dtype=dtypes[n], device=devices[n]) for n in EACH]
        addresses = list(map(api.identity, tensors))

        def find_field(name: str, values: Any, step: int = WORD) -> int:
            return offset_of(f"a tensor's {name}", zip(addresses, values, strict=True), step)

        at.tensor_wrapper = offset_of("a tensor", zip(map(id, tensors), addresses, strict=True))
        at.tensor_storage = find_field("storage", map(api.storage_identity_of, tensors))
        shapes = [[len(t.shape), *t.shape] for t in tensors]
        at.tensor_rank = find_field(
            "sizes", (b"".join(n.to_bytes(WORD, "little") for n in s) for s in shapes)
        )
        at.tensor_dtype = find_field("dtype", (bytes([code_of(each), 0]) for each in dtypes), 2)
        at.tensor_device = find_field("device", map(self._device_code, devices), 1)
        at.tensor_keys = find_field("keys", (api.dispatch_keys(t).raw_repr() for t in tensors))
        for rank in range(1, 16):
            tensor = make.plain(*[1] * rank)
            if word_at(api.identity(tensor) + at.tensor_rank + WORD) == 1:
                self.layout.inline_rank = rank
        self.layout.vtables = [word_at(addresses[0]), word_at(api.storage_identity_of(tensors[0]))]

    def _measure_storage_offsets(self) -> None:
        api, at, make = self.api, self.at, self.make
        tensors = [make.plain(11 + n) for n in EACH]
        tensors += [make.functions.frombuffer(bytearray(40), dtype=make.float) for _ in EACH]
        storages = list(map(api.storage, tensors))
        addresses = list(map(api.storage_identity, storages))

        def find_field(name: str, values: Any, step: int = WORD, start: int = 0) -> int:
            samples = zip((address + start for address in addresses), values, strict=True)
            return start + offset_of(f"a storage's {name}", samples, step)

        at.storage_wrapper = offset_of("a storage", zip(map(id, storages), addresses, strict=True))
        self.layout.storage_may_be_borrowed = at.storage_wrapper > cpython.HEADER
        at.storage_data = find_field("data", map(api.data_address, tensors))
        at.storage_nbytes = find_field("size", map(api.storage_nbytes, storages))
        flags = (bytes([api.storage_resizable(storage)]) for storage in storages)
        at.storage_resizable = find_field("flags", flags, 1, at.storage_nbytes + WORD)
        meta = make.plain(device="meta")
        samples = [(address, self._device_code("cpu")) for address in addresses]
        samples.append((api.storage_identity_of(meta), self._device_code("meta")))
        at.storage_device = offset_of("a storage's device", samples)

    def _measure_use_count_offsets(self) -> None:
        api, tensor = self.api, self.make.plain()
        storage, address = api.storage(tensor), api.storage_identity_of(tensor)
        before = _uint32s_at(address)
        aliases = [self.make.methods.detach(tensor) for _ in range(MORE_USERS)]
        for _ in range(MORE_USERS + 1):
            api.weak_ref(storage)
        count, weak = (
            _risen_offset(before, _uint32s_at(address), len(aliases) + n) for n in (0, 1)
        )
        if count is None or weak is None:
            raise LayoutMismatch("a storage's counts were not found")
        self.at.count, self.at.weak_count = count, weak

    def _measure_autograd_meta_offsets(self) -> None:
        api, at, make = self.api, self.at, self.make
        leaves, grads = [make.leaf() for _ in EACH], [make.plain() for _ in EACH]
        at.tensor_meta = offset_of_object("AutogradMeta", map(api.identity, leaves))
        for leaf, grad in zip(leaves, grads, strict=True):
            vars(api.tensor_base)["grad"].__set__(leaf, grad)
        metas = list(map(self._meta_of, leaves))
        at.meta_grad = offset_of("grad", zip(metas, map(api.identity, grads), strict=True))
        results = list(map(make.methods.clone, leaves))
        self.layout.undefined_tensor = word_at(self._meta_of(results[0]) + at.meta_grad)
        at.meta_grad_fn = offset_of_object("CloneBackward0", map(self._meta_of, results))
        at.meta_accumulator = offset_of_object("AccumulateGrad", metas)
        nodes = [word_at(meta + at.meta_accumulator) for meta in metas]
        variables = zip(nodes, map(api.identity, leaves), strict=True)
        at.accumulator_variable = offset_of("an accumulator's variable", variables)
        views = [(make.methods.view(leaf, 3), api.identity(leaf)) for leaf in leaves]
        at.view_base = offset_of("a view's base", ((self._meta_of(v), base) for v, base in views))

    def _measure_autograd_node_offsets(self) -> None:
        api, at, make = self.api, self.at, self.make
        pairs = [(make.result(), make.result()) for _ in EACH]
        sums = [make.methods.add(*pair) for pair in pairs]
        nodes = list(map(self._node_of, sums))
        at.node_edges = offset_where(
            "a node's edges", nodes, lambda f, n: word_at(word_at(f)) == self._node_of(pairs[n][0])
        )
        first, end = (word_at(nodes[0] + at.node_edges + n * WORD) for n in (0, 1))
        at.edge_size = (end - first) // 2

        # The count is in the node, or in a block that one of its first words points to.
        places = {0: nodes[0]} | {n * WORD: word_at(nodes[0] + n * WORD) for n in COUNT_BLOCK_WORDS}
        before = {block: _uint32s_at(place) for block, place in places.items()}
        users = [make.methods.clone(sums[0]) for _ in range(MORE_USERS)]
        for block, place in reversed(places.items()):
            if (count := _risen_offset(before[block], _uint32s_at(place), len(users))) is not None:
                at.node_count_block, at.node_count = block, count

        wrappers = list(map(api.grad_fn, sums))
        at.node_wrapper = offset_of("a node", zip(map(id, wrappers), nodes, strict=True))
        unkept = [object()]
        self.layout.keeps_node_wrappers = sys.getrefcount(wrappers[0]) > sys.getrefcount(unkept[0])
        dicts = [wrapper.metadata for wrapper in wrappers]
        at.node_metadata = offset_of_object("PyAnomalyMetadata", nodes)
        records = (word_at(node + at.node_metadata) for node in nodes)
        at.metadata_dict = offset_of("metadata", zip(records, map(id, dicts), strict=True))

        changed = [make.changed_through_a_view(make.plain()) for _ in EACH]
        at.copy_slices_node = offset_of_object("MulBackward0", map(self._node_of, changed))

    def _measure_hook_offsets(self) -> None:
        api, at, make = self.api, self.at, self.make
        results, leaves = [make.result() for _ in EACH], [make.leaf() for _ in EACH]
        setters = vars(api.tensor_base)
        for result, leaf in zip(results, leaves, strict=True):
            function = api.grad_fn(result)
            function.register_hook(id)
            function.register_prehook(id)
            for tensor in (result, leaf):
                setters["_backward_hooks"].__set__(tensor, {})
            function._register_hook_dict(result)
            setters["_post_accumulate_grad_hooks"].__set__(leaf, {})

        nodes, metas = (list(map(self._node_of, results)), list(map(self._meta_of, leaves)))
        at.node_post_hooks = offset_of_list("PyFunctionPostHook", nodes)
        at.node_pre_hooks = offset_of_list("PyFunctionPreHook", nodes)
        at.node_tensor_hooks = offset_of_list("PyFunctionTensorPreHook", nodes)
        at.meta_hooks = offset_of_list("PyFunctionTensorPreHook", metas)
        at.meta_accumulation_hook = offset_of_object("PyFunctionTensorPostAccGradHooks", metas)
        late = [id(api.accumulation_hooks(leaf)) for leaf in leaves]
        hooks = (word_at(meta + at.meta_accumulation_hook) for meta in metas)
        at.hook_dict = offset_of("a hook's dict", zip(hooks, late, strict=True))
        at.wrapper_hooks = offset_of("hooks", ((id(t), id(api.hooks(t))) for t in leaves))
        at.wrapper_accumulation_hooks = offset_of("hooks", zip(map(id, leaves), late, strict=True))

    def _measure_custom_function_offsets(self) -> None:
        api, at, make = self.api, self.at, self.make
        results = [make.custom(make.leaf(), make.leaf()) for _ in EACH]
        nodes, contexts = list(map(self._node_of, results)), list(map(api.grad_fn, results))
        at.context_node = offset_of("a context", zip(map(id, contexts), nodes, strict=True))
        at.function_context = offset_of("a context", zip(nodes, map(id, contexts), strict=True))
        saved = [list(map(instance_value, each._raw_saved_tensors)) for each in contexts]
        firsts = (first for first, _ in saved)
        at.context_saved = offset_of("saved tensors", zip(map(id, contexts), firsts, strict=True))
        at.saved_size = saved[0][1] - saved[0][0]
        counter = word_at(nodes[0] + at.node_count_block) if at.node_count_block else nodes[0]
        self.layout.context_owns_node = _uint32s_at(counter + at.node_count)[0] > 1

    def _measure_saved_variable_offsets(self) -> None:
        at, make = self.at, self.make
        packed, inputs = [object() for _ in EACH], [(make.result(), make.leaf()) for _ in EACH]
        hooks = [(lambda _, value=value: value, lambda value: value) for value in packed]
        results = [make.packed(lambda: make.custom(*inputs[n]), *hooks[n]) for n in EACH]  # noqa: B023
        firsts = [word_at(id(self.api.grad_fn(result)) + at.context_saved) for result in results]
        at.saved_hooks = offset_of_object("PySavedVariableHooks", firsts)
        records = [word_at(first + at.saved_hooks) for first in firsts]
        at.hooks_pack, at.hooks_unpack, at.hooks_data = (
            offset_of("a saved tensor's hooks", zip(records, map(id, values), strict=True))
            for values in (*zip(*hooks, strict=True), packed)
        )
        # What comes before the hooks may be a weak pointer to the same node.
        after = [first + at.saved_hooks for first in firsts]
        at.saved_grad_fn = at.saved_hooks + offset_of_object("CloneBackward0", after)
        seconds = (place + at.saved_size for place in after)
        at.saved_accumulator = at.saved_hooks + offset_of_object("AccumulateGrad", seconds)

    def _measure_tangent_offsets(self) -> None:
        """Find where forward-mode tangents are: a hash table's first entry, two pointers away."""
        api, at, make = self.api, self.at, self.make
        tangents = [make.plain() for _ in EACH]
        duals = [make.dual(make.leaf(), tangent) for tangent in tangents]
        wanted = list(map(api.identity, tangents))
        metas = list(map(self._meta_of, duals))

        def offsets_leading_to(table: int, tangent: int) -> list[tuple[int, int]]:
            steps = range(0, TANGENT_TABLE_WORDS * WORD, WORD) if table else ()
            pairs = ((entry, value) for entry in steps for value in steps[:TANGENT_ENTRY_WORDS])
            return [(e, v) for e, v in pairs if word_at(word_at(table + e) + v) == tangent]

        at.meta_tangents = offset_where(
            "tangents", metas, lambda field, n: bool(offsets_leading_to(word_at(field), wanted[n]))
        )
        common = (
            set(offsets_leading_to(word_at(m + at.meta_tangents), t))
            for m, t in zip(metas, wanted, strict=True)
        )
        at.tangent_entry, at.tangent_value = min(set.intersection(*common))

        views = [(make.methods.view(dual, 3), api.identity(dual)) for dual in duals]
        after = at.view_base + WORD
        bases = ((self._meta_of(view) + after, base) for view, base in views)
        at.view_forward_base = after + offset_of("a view's forward base", bases)

        # A node saves its own result as another tensor, with the tangent beside it.
        results = list(map(make.methods.exp, duals))
        saved = [instance_value(api.grad_fn(result)._raw_saved_result) for result in results]

        def has_tangent(field: int, _: int) -> bool:
            entry = word_at(word_at(field) + at.tangent_entry)
            return _has_cpp_type(word_at(entry + at.tangent_value), TENSOR_TYPE)

        at.saved_tangent = offset_where("a saved tangent", saved, has_tangent)

    def _measure_component_offsets(self) -> None:
        """Find where sparse, nested and wrapped tensors keep their inner tensors."""
        # Those come right after the fields of TensorImpl, or after two numbers.
        start = self.at.tensor_keys + WORD
        for tensor in self.make.composites():
            address = self.api.identity(tensor)
            fields = range(start, start + COMPONENT_WORDS * WORD, WORD)
            found = [at for at in fields if _has_cpp_type(word_at(address + at), TENSOR_TYPE)]
            name = cpp_class_name_at(address)
            count = 1 if name in WRAPPERS else 2 if name == "SparseTensorImpl" else 3
            if len(found) < count:
                raise LayoutMismatch(f"the parts of {name} were not found")
            self.layout.components[name] = found[:count]

    def _measure_malloc_sizes(self) -> None:
        api, layout, result = self.api, self.layout, self.make.result()
        view = self.make.methods.view(result, 3)
        blocks = {
            "TensorImpl": api.identity(result),
            "StorageImpl": api.storage_identity_of(result),
            "AutogradMeta": self._meta_of(result),
            "DifferentiableViewMeta": self._meta_of(view),
            "Node": self._node_of(result),
        }
        if not _has_cpp_type(blocks["Node"], NODE_TYPE):
            raise LayoutMismatch("a node's type was not found")
        layout.sizes = dict(USUAL_SIZES)
        if sys.platform == "linux":
            ask = ctypes.PyDLL(None).malloc_usable_size
            usable = {name: ask(ctypes.c_void_p(block)) for name, block in blocks.items()}
            headers = {name: chunk_size_of(block) for name, block in blocks.items()}
            layout.has_size_headers = all(headers[n] == size + WORD for n, size in usable.items())
            # A block may have been given a small remainder of free memory too.
            layout.sizes = {name: size // 16 * 16 for name, size in usable.items()}
            layout.sizes["Node"] = min(layout.sizes["Node"], self.at.accumulator_variable)
        layout.sizes["TensorImpl"] += VERSION_COUNTER_BYTES
