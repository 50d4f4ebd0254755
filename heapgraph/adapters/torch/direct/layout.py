"""Where the running torch keeps the fields of its C++ objects."""

from dataclasses import dataclass, field

from heapgraph._guard import Hidden


@dataclass(eq=False, repr=False)
class Offsets(Hidden):
    """Each field's distance in bytes from the start of its object."""

    # Python objects
    tensor_wrapper: int = 0  # the TensorImpl
    wrapper_hooks: int = 0
    wrapper_accumulation_hooks: int = 0
    storage_wrapper: int = 0  # the StorageImpl
    node_wrapper: int = 0  # the Node
    context_node: int = 0  # the Node of a custom function's context
    context_saved: int = 0  # its vector of SavedVariables

    # TensorImpl and StorageImpl
    count: int = 0
    weak_count: int = 0
    tensor_storage: int = 0
    tensor_meta: int = 0
    tensor_rank: int = 0  # followed by the sizes, or by a pointer to them
    tensor_dtype: int = 0
    tensor_device: int = 0
    tensor_keys: int = 0
    storage_data: int = 0
    storage_nbytes: int = 0
    storage_device: int = 0
    storage_resizable: int = 0

    # AutogradMeta, and what it leads to
    meta_grad: int = 0
    meta_grad_fn: int = 0
    meta_accumulator: int = 0
    meta_hooks: int = 0
    meta_accumulation_hook: int = 0
    meta_tangents: int = 0
    tangent_entry: int = 0
    tangent_value: int = 0
    view_base: int = 0
    view_forward_base: int = 0

    # Node, and its subclasses that no getter describes
    node_count_block: int = 0  # a pointer to the block with the count; 0 if that is in the node
    node_count: int = 0
    node_edges: int = 0
    node_metadata: int = 0
    node_pre_hooks: int = 0
    node_tensor_hooks: int = 0
    node_post_hooks: int = 0
    accumulator_variable: int = 0  # the first field after those of Node
    copy_slices_node: int = 0
    function_context: int = 0
    hook_dict: int = 0
    metadata_dict: int = 0
    edge_size: int = 0

    # SavedVariable, and its hooks
    saved_size: int = 0
    saved_hooks: int = 0
    saved_grad_fn: int = 0
    saved_accumulator: int = 0
    saved_tangent: int = 0
    hooks_pack: int = 0
    hooks_unpack: int = 0
    hooks_data: int = 0


@dataclass(eq=False, repr=False)
class TorchLayout(Hidden):
    """All that calibration learns. It is plain data, since it comes from a forked child."""

    at: Offsets = field(default_factory=Offsets)
    # By a node's type: the name and offset of each saved tensor, and whether it is a list.
    saved: dict[str, list[tuple[str, int, bool]]] = field(default_factory=dict)
    components: dict[str, list[int]] = field(default_factory=dict)  # by a TensorImpl's subclass
    dtypes: dict[int, tuple[str, int]] = field(default_factory=dict)  # name and size, by code
    devices: dict[int, str] = field(default_factory=dict)  # by code; "" for a vendor's own
    sizes: dict[str, int] = field(default_factory=dict)  # the bytes that malloc spends on each
    vtables: list[int] = field(default_factory=list)  # of TensorImpl and StorageImpl
    undefined_tensor: int = 0  # the address that stands for no tensor
    python_key: int = 0  # the dispatch key of subclasses
    inline_rank: int = 0  # the highest rank whose sizes a TensorImpl keeps inline
    has_size_headers: bool = False  # malloc keeps each block's size just before it
    keeps_node_wrappers: bool = False  # a Node keeps its Python object, as it does a context
    context_owns_node: bool = False
    storage_may_be_borrowed: bool = False  # its Python object is then the one that is owned
