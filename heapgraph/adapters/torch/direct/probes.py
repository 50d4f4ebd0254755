"""Makes *probes*, small tensors and graphs of known contents, and finds values in them.

Only a forked child makes probes, in a new thread, so that no mode of the program applies.
"""

# ruff: noqa: SLF001  (the private members are torch's)

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from heapgraph.adapters.torch.api import Api
from heapgraph.adapters.torch.direct.kinds import class_name
from heapgraph.system.cxx.rtti import type_at
from heapgraph.system.memory import WORD, bytes_at, word_at
from heapgraph.system.structs import pybind

SEARCHED_WORDS = 128  # of each object
SAMPLES = 3  # probes for each field, so that a stale copy of a value is not taken for it


class LayoutMismatch(RuntimeError):
    """This torch's objects are not laid out as the direct reader expects."""


def offset_of(name: str, samples: Iterable[tuple[int, bytes | int]], step: int = WORD) -> int:
    """Return the lowest offset at which each of some objects has its value; an int is a word."""

    def matching_offsets(address: int, value: bytes | int) -> set[int]:
        wanted = value if isinstance(value, bytes) else value.to_bytes(WORD, "little")
        data = bytes_at(address, SEARCHED_WORDS)
        return {at for at in range(0, len(data), step) if data.startswith(wanted, at)}

    if not (common := set.intersection(*(matching_offsets(*sample) for sample in samples))):
        raise LayoutMismatch(f"{name} was not found")
    return min(common)


def offset_where(name: str, addresses: Iterable[int], test: Callable[[int, int], bool]) -> int:
    """Return the lowest offset that passes `test(field's address, object's number)` in all."""
    starts = list(addresses)
    for offset in range(0, SEARCHED_WORDS * WORD, WORD):
        if all(test(start + offset, number) for number, start in enumerate(starts)):
            return offset
    raise LayoutMismatch(f"{name} was not found")


def cpp_class_name_at(address: int) -> str:
    return class_name(type_at(address))


def offset_of_object(name: str, addresses: Iterable[int]) -> int:
    """Return the offset at which each object points to an instance of the named C++ class."""
    return offset_where(name, addresses, lambda field, _: cpp_class_name_at(word_at(field)) == name)


def offset_of_list(name: str, addresses: Iterable[int]) -> int:
    """Return the offset of each object's vector of one pointer to the named C++ class."""

    def is_vector_of_one(field: int, _: int) -> bool:
        first = word_at(field)
        return word_at(field + WORD) == first + WORD and cpp_class_name_at(word_at(first)) == name

    return offset_where(name, addresses, is_vector_of_one)


def instance_value(instance: object) -> int:
    """Return the address of the C++ object behind a pybind11 instance."""
    return word_at(id(instance) + pybind.VALUE)


class ProbeMaker:
    """Makes probes through torch's C entry points, which a program cannot have replaced."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self.functions = api.find("_C._VariableFunctions")
        self.methods = api.tensor_base
        self.float = api.find("float32")
        with suppress(RuntimeError):  # there is only one, and the program has entered it
            api.call("_C._enter_dual_level")()

        class SavesInputs(api.find("autograd.Function")):  # type: ignore[misc]
            @staticmethod
            def forward(context: Any, *inputs: Any) -> Any:
                context.save_for_backward(*inputs)
                return api.tensor_base.clone(inputs[0])

        self._saves_inputs = SavesInputs

    def plain(self, *shape: int, dtype: object = None, device: str = "cpu") -> Any:
        """Make a tensor of zeros that needs no gradient."""
        return self.functions.zeros(shape or (3,), dtype=dtype or self.float, device=device)

    def leaf(self) -> Any:
        """Make a leaf tensor that requires a gradient."""
        return self.methods.requires_grad_(self.plain())

    def result(self) -> Any:
        """Make a tensor whose autograd node saves nothing."""
        return self.methods.clone(self.leaf())

    def custom(self, *inputs: Any) -> Any:
        """Apply a custom autograd function that saves its inputs, and return the result."""
        return vars(self.api.function_base)["apply"].__get__(None, self._saves_inputs)(*inputs)

    def dual(self, tensor: Any, tangent: Any) -> Any:
        """Make a dual tensor, which has a forward-mode tangent."""
        return self.functions._make_dual(tensor, tangent, 0)

    def packed(self, make: Callable[[], Any], pack: object, unpack: object) -> Any:
        """Call `make` under these saved-tensor hooks, and return its result."""
        self.api.call("_C._autograd._push_saved_tensors_default_hooks")(pack, unpack)
        try:
            return make()
        finally:
            self.api.call("_C._autograd._pop_saved_tensors_default_hooks")()

    def changed_through_a_view(self, operand: Any) -> Any:
        """Make a tensor that was multiplied in place through a view, so its node is CopySlices."""
        base = self.result()
        self.methods.mul_(self.methods.view(base, 3), operand)
        return base

    def composites(self) -> list[Any]:
        """Make a tensor of each subclass of TensorImpl that consists of other tensors."""
        functorch, square = self.api.find("_C._functorch"), self.plain(2, 2)
        level = functorch._grad_increment_nesting()
        wrapped = functorch._wrap_for_grad(square, level)
        functorch._grad_decrement_nesting()
        return [
            self.methods.to_sparse(square),
            self.methods.to_sparse_csr(square),
            self.functions._nested_tensor_from_tensor_list([square, self.plain(3, 2)]),
            functorch._add_batch_dim(self.plain(2), 0, 1),
            wrapped,
        ]
