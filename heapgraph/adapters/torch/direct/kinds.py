"""Tells the traversal what an object is, and which fields it has, from its C++ type."""

import re
from enum import IntEnum, auto
from typing import NamedTuple

from heapgraph.adapters.torch.direct.layout import TorchLayout
from heapgraph.system.cxx import rtti

NODE_TYPE = "N5torch8autograd4NodeE"
TENSOR_TYPE = "N3c1010TensorImplE"
CUSTOM_FUNCTION, ACCUMULATOR = "PyNode", "AccumulateGrad"
UNKNOWN_FUNCTION = "CppFunction"  # as torch calls a node that has no Python type


class Sort(IntEnum):
    """The broad class of a C++ object, which decides how the traversal reads it."""

    NONE = 0
    TENSOR = auto()
    STORAGE = auto()
    NODE = auto()
    META = auto()
    PYTHON_HOOK = auto()
    PYTHON_METADATA = auto()
    PYTHON_SAVED_HOOKS = auto()


class FieldKind(IntEnum):
    """How the traversal reads a field."""

    POINTER = 0  # owns a tensor or a node
    WEAK_POINTER = auto()  # to a node, which is read if it is alive
    EDGES = auto()
    SAVED = auto()
    SAVED_LIST = auto()
    CONTEXT = auto()  # a custom function's Python object, which has a list of saved tensors
    HOOK = auto()
    HOOK_LIST = auto()
    TANGENT = auto()
    VIEW = auto()
    REST = auto()  # from here on the object is not understood


# The names that the traversal gives by itself, in its order.
FIXED_LABELS = (
    *("._base", "forward-mode base", "pack hook", "unpack hook", "forward-mode tangent"),
    *("grad_fn of a saved tensor", "saved tensor"),
)
CONTEXT_SAVED = "saved 'tensors'"
COMPONENT = "component"  # of a sparse or nested tensor
SORT_BY_ANCESTOR = {
    NODE_TYPE: Sort.NODE,
    TENSOR_TYPE: Sort.TENSOR,
    "N3c1011StorageImplE": Sort.STORAGE,
    "N5torch8autograd12AutogradMetaE": Sort.META,
}
SORT_BY_NAME = {
    "PyFunctionPreHook": Sort.PYTHON_HOOK,
    "PyFunctionPostHook": Sort.PYTHON_HOOK,
    "PyFunctionTensorPreHook": Sort.PYTHON_HOOK,
    "PyFunctionTensorPostAccGradHooks": Sort.PYTHON_HOOK,
    "PyAnomalyMetadata": Sort.PYTHON_METADATA,
    "PySavedVariableHooks": Sort.PYTHON_SAVED_HOOKS,
}
WRAPPERS = ("BatchedTensorImpl", "TensorWrapper")  # of functorch
NESTED, MKLDNN = "NestedTensorImpl", "OpaqueTensorImpl"
WITHOUT_FIELDS = ("TensorImpl", "QTensorImpl", MKLDNN)


class CppType(NamedTuple):
    """One C++ type, as the traversal takes it."""

    sort: Sort
    number: int = 0  # its position in `TypeClassifier.names`
    size: int = 0  # in bytes; for a node, the minimum
    has_shape: bool = False
    has_weak_users: bool = False  # so that it can be met twice, though it has one user
    fields: tuple[tuple[FieldKind, int, int], ...] = ()  # each with its offset and label


def class_name(mangled: str) -> str:
    """Return the bare class name in a mangled one: `N3c107SymNodeE` gives SymNode."""
    name, rest = "", mangled.removeprefix("N")
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        name, rest = rest[length.end() : end], rest[end:]
    return name


class TypeClassifier:
    """Classifies the vtables that one traversal meets, and numbers their names and labels."""

    def __init__(self, layout: TorchLayout) -> None:
        self._layout = layout
        self.names: list[str] = []
        self.labels = list(FIXED_LABELS)
        self._numbers = {label: number for number, label in enumerate(FIXED_LABELS)}

    def label(self, text: str) -> int:
        """Return the number of a link's label, giving a new label the next one."""
        if self._numbers.setdefault(text, len(self.labels)) == len(self.labels):
            self.labels.append(text)
        return self._numbers[text]

    def classify(self, vtable: int) -> CppType:
        """Describe the C++ type that has this vtable, with the fields that are to be read."""
        ancestry, sizes = rtti.ancestry(vtable), self._layout.sizes
        name = class_name(ancestry[0]) if ancestry else ""
        sort = next(filter(None, map(SORT_BY_ANCESTOR.get, ancestry)), Sort.NONE)
        if sort is Sort.NODE:
            is_known = name in self._layout.saved or name == CUSTOM_FUNCTION
            name = name if is_known else UNKNOWN_FUNCTION
            size, fields = sizes["Node"], self._node_fields(name)
        elif sort is Sort.TENSOR:
            size, fields = sizes["TensorImpl"], self._tensor_fields(name)
        elif sort is Sort.META:
            is_view = name == "DifferentiableViewMeta"
            size = sizes[name if is_view else "AutogradMeta"]
            fields = self._meta_fields() + ([(FieldKind.VIEW, 0, "")] if is_view else [])
        elif sort is Sort.STORAGE:
            size, fields = sizes["StorageImpl"], []
        else:
            return CppType(SORT_BY_NAME.get(name, Sort.NONE))
        number = len(self.names)
        self.names.append(name)
        numbered = tuple((how, offset, self.label(label)) for how, offset, label in fields)
        return CppType(sort, number, size, name != NESTED, name == ACCUMULATOR, numbered)

    def _tensor_fields(self, name: str) -> list[tuple[FieldKind, int, str]]:
        """List the kind, offset and label of each field that a subclass of TensorImpl adds."""
        layout = self._layout
        if name in layout.components:
            label = "wrapped tensor" if name in WRAPPERS else COMPONENT
            return [(FieldKind.POINTER, offset, label) for offset in layout.components[name]]
        first_field = min(min(offsets) for offsets in layout.components.values())
        return [] if name in WITHOUT_FIELDS else [(FieldKind.REST, first_field, "")]

    def _meta_fields(self) -> list[tuple[FieldKind, int, str]]:
        """List the kind, offset and label of each field of AutogradMeta."""
        at = self._layout.at
        return [
            (FieldKind.POINTER, at.meta_grad, ".grad"),
            (FieldKind.POINTER, at.meta_grad_fn, ".grad_fn"),
            (FieldKind.WEAK_POINTER, at.meta_accumulator, ""),
            (FieldKind.HOOK_LIST, at.meta_hooks, "._backward_hooks"),
            (FieldKind.HOOK, at.meta_accumulation_hook, "._post_accumulate_grad_hooks"),
            (FieldKind.TANGENT, at.meta_tangents, "forward-mode tangent"),
        ]

    def _node_fields(self, name: str) -> list[tuple[FieldKind, int, str]]:
        """List the kind, offset and label of each field of a type of autograd node."""
        at = self._layout.at
        saved = [
            (FieldKind.SAVED_LIST if is_list else FieldKind.SAVED, offset, f"saved {slot!r}")
            for slot, offset, is_list in self._layout.saved.get(name, ())
        ]
        special = {
            ACCUMULATOR: [(FieldKind.POINTER, at.accumulator_variable, ".variable")],
            "CopySlices": [(FieldKind.POINTER, at.copy_slices_node, "in-place operation")],
            CUSTOM_FUNCTION: [(FieldKind.CONTEXT, at.function_context, CONTEXT_SAVED)],
            UNKNOWN_FUNCTION: [(FieldKind.REST, at.accumulator_variable, "")],
        }
        return [
            *special.get(name, saved),
            (FieldKind.EDGES, at.node_edges, ".next_functions"),
            (FieldKind.HOOK, at.node_metadata, ".metadata"),
            (FieldKind.HOOK_LIST, at.node_pre_hooks, "pre-hooks"),
            (FieldKind.HOOK_LIST, at.node_tensor_hooks, "tensor hooks"),
            (FieldKind.HOOK_LIST, at.node_post_hooks, "hooks"),
        ]
