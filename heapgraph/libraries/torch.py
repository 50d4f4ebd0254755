"""PyTorch."""

import re

import numpy as np

from heapgraph.graph.gpu_record import GpuCount, GpuPart
from heapgraph.graph.schema import CPP_REFERENCE, Array, Trait
from heapgraph.libraries.table import (
    Keeper,
    Library,
    NativeHolder,
    PathDescription,
    Remedy,
    RemedyCause,
    Role,
    RoleRule,
    StoragePaths,
    patterns,
)

RUNNING_BACKWARD = "A backward pass is running, and lets go of this as it goes on."
KERNEL_CACHE = (
    "oneDNN caches a kernel for each shape, and has {count:,} in up to {size}. Pad inputs to a "
    "few shapes, or start with ONEDNN_PRIMITIVE_CACHE_CAPACITY=8 and LRU_CACHE_CAPACITY=8."
)
GPU_ADVICE = {
    GpuPart.WORKSPACES: "torch keeps a cuBLAS workspace for each pair of thread and stream. Make "
    "streams and threads once and reuse them, or start with CUBLAS_WORKSPACE_CONFIG=:4096:2.",
    GpuPart.UNATTRIBUTED: "C++ code has it from torch's allocator. After "
    "torch.cuda.memory._record_memory_history(), torch's own snapshot has the stack of each block.",
    GpuPart.PENDING: "Blocks that record_stream() has marked wait for that stream. Keep it from "
    "falling behind, as with wait_stream().",
    GpuPart.CACHE: "No other library can use torch's cache. torch.cuda.empty_cache() returns it to "
    "the driver, but for segments that are in use.",
    GpuPart.NCCL: "Each process group has buffers of its own. Make a group once and reuse it, or "
    "call destroy_process_group() on it.",
    GpuPart.REST: "A library has taken it from the driver itself. "
    "`nsys profile --cuda-memory-usage=true` shows each such call.",
    GpuCount.PLANS: "torch keeps a cuFFT plan for each size. Pad inputs to a few sizes, or set "
    "torch.backends.cuda.cufft_plan_cache.max_size.",
    "context": "Call torch.cuda.set_device() before any other use of CUDA, and give torch.load() a "
    "map_location.",
}
HOOKS = {  # each container, and the functions that add to it
    "_forward_hooks": ("register_forward_hook",),
    "_forward_pre_hooks": ("register_forward_pre_hook",),
    r"\.?_backward_hooks|tensor hooks|hooks": (
        *("register_hook", "register_backward_hook", "register_full_backward_hook"),
    ),
    "_backward_pre_hooks|pre-hooks": ("register_prehook", "register_full_backward_pre_hook"),
    r"\.?_post_accumulate_grad_hooks": ("register_post_accumulate_grad_hook",),
    "_global_forward_hooks": ("register_module_forward_hook",),
    "_global_forward_pre_hooks": ("register_module_forward_pre_hook",),
}
CPP = re.escape(CPP_REFERENCE)
SAVED = "saved .*"


def _owner_or(storages: StoragePaths, otherwise: Array) -> Array:
    """Pick each storage's model, or else its optimizer, its graph's output, or `otherwise`."""
    owner = np.where(storages.model >= 0, storages.model, storages.optimizer)
    return np.where(
        owner >= 0, owner, np.where(storages.in_graph, storages.graph_output, otherwise)
    )


def _marks_gradient(path: PathDescription) -> bool:
    """Tell whether the reference to drop is a tensor's `.grad`."""
    return ".grad" in path.names_from_mark[:1]


def _marks_result(path: PathDescription) -> bool:
    """Tell whether the path enters an autograd graph at or after the reference to drop."""
    return any(name.lstrip(".") == "grad_fn" for name in path.names_from_mark)


def _closes_graph(path: PathDescription) -> bool:
    """Tell whether the reference to drop leads to a tensor whose own graph leads back to it."""
    return path.marks_loop and path.marked_has_history and path.loop_has_trait(Trait.AUTOGRAD)


def _hook_advice(path: PathDescription) -> str:
    """Say how to keep a hook from closing a cycle with the object that it refers to."""
    found = path.back_reference
    assert found is not None
    return (
        f"This hook refers back to the {found.owner} that keeps it. Give it a weakref.ref() to "
        "that, or call remove() on its handle."
    )


def _compiled_pool_advice(path: PathDescription) -> str:
    """Say which compiled function a pool of CUDA graphs is for, and how to make it smaller."""
    function = f" of {path.end_made_at}" if path.end_made_at else ""
    return (
        f"torch.compile records a CUDA graph{function} for each shape, and keeps their pool. Pad "
        "inputs to a few shapes, or call torch.compiler.reset() and torch.cuda.empty_cache()."
    )


def _marks_iterator(path: PathDescription) -> bool:
    """Tell whether what is to be dropped keeps memory through a DataLoader iterator's internals."""
    kinds = ("_MultiProcessingDataLoaderIter", "_SingleProcessDataLoaderIter")
    is_passed = any(name.startswith("_") for name in path.names_from_mark[1:])
    return path.is_marked and is_passed and any(map(path.depends_on_type, kinds))


def _through(cpp_type: str, advice: str) -> Remedy:
    """Make a remedy that gives `advice` for a marked path that passes an object of this type."""
    return Remedy(
        RemedyCause.KEEPER, lambda path: path.is_marked and path.has_type(cpp_type), advice
    )


def _native_holder(name: str, words: str, advice: str = "") -> NativeHolder:
    return NativeHolder(re.compile(name), words, advice)


NATIVE_HOLDERS = (
    _native_holder(
        r"at::autocast::.*cached_casts",
        "torch's autocast cache",
        "Autocast keeps the weights that it has cast until its outermost block ends. Leave the "
        "block, or call torch.clear_autocast_cache().",
    ),
    _native_holder(
        r"c10d::.*(RankLocal|[Ww]ork_?[Rr]egistry|process_registry).*",
        "c10d's registry of collectives that nobody has waited for",
        "A functional collective keeps its tensors until it is waited for. Use its result, or "
        "call wait() on it or torch.ops._c10d_functional.wait_tensor().",
    ),
    NativeHolder(
        re.compile(r"at::tls"),
        "the thread's saved_tensors_hooks",
        "saved_tensors_hooks keeps its hooks until its block ends. Leave the block, or call "
        "__exit__() on it.",
        only_in_containers=True,
    ),
    _native_holder(
        r"torch::autograd::(tls_)?(local_ready_queue|current_graph_task|current_evaluating_node)",
        "the autograd engine's running backward pass",
        RUNNING_BACKWARD,
    ),
    _native_holder(
        r"torch::autograd::(ReadyQueue|GraphTask)", "the autograd engine's queue", RUNNING_BACKWARD
    ),
    _native_holder(
        r"torch::impl::dispatch::(\w+::)?(PythonKernelHolder|python_registrations_)",
        "a kernel registered with torch.library",
        "torch keeps a registered kernel for good, even if its Library is destroyed. Pass tensors "
        "to the kernel, rather than have it keep them.",
    ),
    _native_holder(
        r"torch::cuda_ipc_global_entities",
        "a process to which it was sent by CUDA IPC",
        "A tensor that was sent to another process stays until that drops it. Have the consumer "
        "del it, or keep a clone(), and then call torch.cuda.ipc_collect() here.",
    ),
    _native_holder(r"c10d::Reducer", "DistributedDataParallel's reducer"),
    _native_holder(r"c10d::\w*Work\w*|c10d::ProcessGroup\w*::\w*Work\w*", "a collective's Work"),
    _native_holder(r"c10d::PythonCommHook", "a communication hook of DistributedDataParallel"),
    _native_holder(r"c10::ivalue::Future", "a future"),
    _native_holder(r"c10::ivalue::Object", "a TorchScript module or object"),
    _native_holder(r"torch::jit::CompilationUnit", "TorchScript's compiled functions"),
    _native_holder(r"torch::jit::\w*AttributeValue", "a constant of a TorchScript graph"),
)

TABLE = Library(
    packages=("torch", "torchvision", "torchaudio", "functorch"),
    allocator_files=patterns(r".*/libc10(-\w+)?\.so"),
    device_types=(
        *("cuda", "xpu", "mps", "meta", "xla", "hpu", "ipu", "mtia", "maia", "hip", "ve", "fpga"),
        *("lazy", "vulkan", "opengl", "opencl", "mkldnn", "ideep", "privateuseone"),
        *("npu", "mlu", "musa", "gcu", "sdaa"),  # what vendors' packages rename the last to
    ),
    roles=(
        RoleRule(Role.GRADIENTS, lambda s: s.is_gradient, lambda s: _owner_or(s, s.above_tensor)),
        RoleRule(Role.PARAMETERS, lambda s: s.is_parameter, lambda s: _owner_or(s, s.tensor)),
        RoleRule(Role.ACTIVATIONS, lambda s: s.in_graph, lambda s: s.graph_output),
        RoleRule(Role.OPTIMIZER_STATE, lambda s: s.optimizer >= 0, lambda s: s.optimizer),
        RoleRule(Role.BUFFERS, lambda s: s.is_model_part & (s.model >= 0), lambda s: s.model),
    ),
    remedies=(
        Remedy(
            RemedyCause.KEEPER,
            lambda path: (
                path.has_type("torch::jit::CompilationUnit") and path.has_name("_python_cu")
            ),
            "TorchScript keeps every traced or scripted function, with the tensors that it "
            "captured. Pass tensors as inputs, or call "
            "torch.jit._state._python_cu.drop_all_functions().",
        ),
        _through(
            "c10d::Reducer",
            "DistributedDataParallel keeps its gradient buckets and the parameters for as long as "
            "it lives. Drop the wrapper, and keep its .module if you need the model.",
        ),
        _through(
            "c10::ivalue::Object",
            "A TorchScript module keeps its tensors in C++. Drop the module and its methods.",
        ),
        Remedy(
            RemedyCause.KEEPER,
            lambda path: path.is_marked and path.has_type("Work") and path.has_name(CPP),
            "A collective's Work keeps its tensors, even after wait(). Drop it once it is done.",
        ),
        _through(
            "c10::ivalue::Future",
            "A future keeps its result and its callbacks. Take its value(), and drop the future.",
        ),
        Remedy(
            RemedyCause.KEEPER,
            lambda path: path.marks_hook and path.back_reference is not None,
            _hook_advice,
        ),
        Remedy(
            RemedyCause.KEEPER,
            lambda path: path.depends_on_users_hook(),
            "A hook keeps what it refers to. "
            "Call remove() on the handle that registering it returned.",
        ),
        Remedy(
            RemedyCause.GRAPH,
            lambda path: _marks_gradient(path) and path.marked_has_history,
            "backward(create_graph=True) ties a parameter to its grad. Use torch.autograd.grad().",
        ),
        Remedy(
            RemedyCause.GRAPH,
            lambda path: path.loop_leaves_by(SAVED, beside="unpack hook"),
            "The graph holds its own output through a pack hook. Have the hook keep a detached "
            "tensor.",
        ),
        Remedy(
            RemedyCause.GRAPH,
            lambda path: _closes_graph(path) and path.marked_owner_has_trait(Trait.AUTOGRAD),
            "An attribute of ctx keeps the graph that ctx is part of. Use ctx.save_for_backward().",
        ),
        Remedy(
            RemedyCause.GRAPH,
            _closes_graph,
            "This tensor's graph leads back to the object that stores it. Store a detached tensor, "
            "or clear it after backward().",
        ),
        Remedy(
            RemedyCause.GRAPH,
            lambda path: _marks_result(path) and not path.marks_loop and path.is_stored,
            "A stored result keeps its autograd graph. Store loss.detach() or loss.item().",
        ),
        Remedy(
            RemedyCause.KEEPER,
            lambda path: path.has_type("PrivatePool") and path.has_type("CUDAGraphTreeManager"),
            _compiled_pool_advice,
        ),
        Remedy(
            RemedyCause.KEEPER,
            lambda path: path.has_type("PrivatePool") and path.has_base("CUDAGraph"),
            "Each CUDAGraph keeps a private pool. Capture with pool= to share one, or drop the "
            "graphs and their outputs and call torch.cuda.empty_cache().",
        ),
        Remedy(
            RemedyCause.KEEPER,
            lambda path: path.has_type("PrivatePool") and path.has_base("MemPool"),
            "A MemPool keeps all that was ever allocated in it. Drop it and its tensors, and call "
            "torch.cuda.empty_cache().",
        ),
        Remedy(
            RemedyCause.KEEPER,
            lambda path: path.is_marked and path.depends_on_name(r"__compiled_fn_\w+"),
            "torch.compile keeps what it has compiled, with all that this refers to. Call "
            "torch.compiler.reset().",
        ),
        Remedy(
            RemedyCause.LIFETIME,
            _marks_iterator,
            "A DataLoader's iterator keeps its dataset, and the batches that it has fetched ahead. "
            "Drop the iterator, or the loader if its workers are persistent.",
        ),
        Remedy(
            RemedyCause.TRAINING_STATE,
            _marks_gradient,
            "Gradients stay until they are cleared. Call zero_grad(set_to_none=True).",
        ),
    ),
    keepers=tuple(Keeper("", name, filled_by=calls) for name, calls in HOOKS.items()),
    weak_containers=("WeakIdKeyDictionary",),
    parameter_marks=("_is_param",),
    step_functions=("Module._call_impl", "_engine_run_backward"),
    bookkeeping_modules=("torch.utils.data.dataloader", "torch._dynamo", "torch._inductor"),
    bounded_places=(("torch.multiprocessing.reductions", "shared_cache"),),
    inner_nodes=("in-place operation",),
    graph_references=("grad_fn",),
    gradient_references=(r"\.grad",),
    saved_references=(SAVED,),
    wrapper_attributes=("hook",),
    sized_packages=("torch",),
    call_results=(("numpy", ("ndarray",)),),
    detaching_calls=("detach",),
    kernel_caches=(("torch", KERNEL_CACHE),),
    gpu_advice=tuple(GPU_ADVICE.items()),
    mimalloc_advice=(
        "{size} may be pages that torch's mimalloc has kept from freed tensors. Start with "
        "MIMALLOC_PURGE_DELAY=0 to have those returned at once; what then remains is another "
        "library's.",
    ),
    mimalloc_notes=(
        "torch allocates with its own mimalloc here, which cannot be read. The pages that it "
        "keeps from freed tensors are in {part}.",
    ),
    operator_packages=("torch",),
    training_flags=("training",),
    backward_calls=("backward",),
    resuming_calls=("train", "step", "state_dict"),
    gradient_attributes=("grad",),
    size_attributes=("nbytes", "numel", "nelement", "element_size", "shape", "untyped_storage"),
    loading_calls=("load", "load_file", "load_state_dict_from_url"),
    restoring_calls=("load_state_dict",),
    operator_endings=("backward",),
    leaf_nodes=("AccumulateGrad",),
    lookup_nodes=("EmbeddingBackward0", "EmbeddingBagBackward0"),
    scaling_nodes=("MulBackward0",),
    normalising_nodes=("RsqrtBackward0",),
    cast_nodes=("ToCopyBackward0",),
    form_nodes=tuple(
        f"{operator}Backward0"
        for operator in (
            *("Alias", "Expand", "Permute", "ReshapeAlias", "Select", "Slice", "Squeeze", "T"),
            *("ToCopy", "Transpose", "UnsafeView", "Unsqueeze", "View"),
        )
    ),
    lookup_modules=patterns(r".*Embedding(Bag)?"),
    uncalled_modules=(
        *("Module", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList"),
        "NonDynamicallyQuantizableLinear",  # the out_proj of MultiheadAttention
    ),
    sequence_modules=("Sequential",),
    in_place_flags=("inplace",),
    reshaping_nodes=("UnsafeViewBackward0",),
    saved_results=tuple(
        f"saved {name!r}"
        for name in ("result", "result0", "result1", "result2", "result3", "output", "logsumexp")
    ),
    base_references=("._base",),
    unreadable_types=(
        ("CopySlices", "an in-place change of a view (CopySlices)"),
        ("CppFunction", "an autograd node that C++ defines"),
        ("Future", "a torch future"),
        ("ProcessGroup", "a process group"),
        ("Reducer", "DistributedDataParallel's reducer"),
        ("ScriptModule", "a TorchScript module"),
        ("ScriptObject", "a TorchScript object"),
        ("Work", "a collective's Work"),
    ),
    owning_types=patterns(
        r"c10::detail::(List|Dict)Impl",
        r"c10::SafePyObject|c10d::Logger",
        r"c10::ivalue::(Tuple|Await|ConcretePyObjectHolder)",
        r"torch::jit::Python(FutureWrapper|FunctionGuard|AwaitWrapper)",
    ),
    python_boxes=(("N3c106ivalue22ConcretePyObjectHolderE", 16),),
    unowning_variables=patterns(r".*::parser", r"dnnl::.*", r"torch::jit::upgradersMap"),
    own_namespaces=patterns(r"(torch|at|c10|c10d|gloo|std)(::|\.).*", r"torch|pybind11.*"),
    own_libraries=patterns(r"lib(torch|c10).*"),
    native_holders=NATIVE_HOLDERS,
    hook_containers=patterns(r"\.?_\w*hooks?\w*|(tensor |pre-)?hooks"),
    private_containers=patterns(r"user_(pre_)?hooks"),
    weight_names=patterns(r"(.*\.)?(weights?|bias)"),
    optimizer_parameters=("param_groups",),
    optimizer_state=("state",),
)
