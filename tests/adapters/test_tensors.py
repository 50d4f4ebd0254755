"""Every kind of tensor is counted once, and truly."""

import numpy as np
import pytest
from support import names, needs_torch, torch

import heapgraph

pytestmark = [
    needs_torch,
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.usefixtures("no_garbage"),
]

N = 1000


def sparse(layout):
    return torch.eye(N)[:10].contiguous().to_sparse(layout=layout)


def components(*tensors):
    return sum(tensor.untyped_storage().nbytes() for tensor in tensors)


def fake():
    from torch._subclasses.fake_tensor import FakeTensorMode

    with FakeTensorMode():
        return torch.empty(N)


def two_tensor():
    from torch.testing._internal.two_tensor import TwoTensor

    return TwoTensor(torch.zeros(N), torch.zeros(N))


def resized_away():
    tensor = torch.zeros(N)
    tensor.untyped_storage().resize_(0)
    return tensor


def overlapping():
    array = np.zeros(N, "f")
    return [torch.from_numpy(array[:600]), torch.from_numpy(array[400:])]


def escaped_from_functorch():
    escaped = []
    torch.func.vmap(lambda row: escaped.append(row) or row)(torch.zeros(10, 100))
    return escaped


KINDS = {
    "dense": (lambda: torch.zeros(N), 4 * N),
    "views": (lambda: list(torch.zeros(N).chunk(4)), 4 * N),
    "detached slice": (lambda: torch.zeros(N)[:1].detach(), 4 * N),
    "complex view": (lambda: torch.view_as_complex(torch.zeros(N, 2)), 8 * N),
    "complex view of a view": (lambda: torch.view_as_complex(torch.zeros(N).view(-1, 2)), 4 * N),
    "conjugate": (lambda: torch.zeros(N, dtype=torch.cfloat).conj(), 8 * N),
    "expanded": (lambda: torch.zeros(1).expand(N), 4),
    "storage alone": (lambda: torch.zeros(N).untyped_storage(), 4 * N),
    "copy on write": (lambda: [t := torch.zeros(N), t._lazy_clone()], 4 * N),
    "meta": (lambda: torch.empty(N, device="meta"), 0),
    "fake": (fake, 0),
    "zero": (lambda: torch._efficientzerotensor(N), 0),
    "uninitialized": (lambda: torch.nn.UninitializedParameter(), 0),
    "resized to nothing": (resized_away, 0),
    "coo": (lambda: sparse(torch.sparse_coo), lambda t: components(t._values(), t._indices())),
    "csr": (
        lambda: sparse(torch.sparse_csr),
        lambda t: components(t.values(), t.crow_indices(), t.col_indices()),
    ),
    "csc": (
        lambda: sparse(torch.sparse_csc),
        lambda t: components(t.values(), t.ccol_indices(), t.row_indices()),
    ),
    "nested": (
        lambda: torch.nested.nested_tensor([torch.zeros(N), torch.zeros(1)]),
        4 * N + 4 + 48,
    ),
    "mkldnn": (lambda: torch.zeros(N).to_mkldnn(), 4 * N),
    "quantized": (lambda: torch.quantize_per_tensor(torch.zeros(N), 1.0, 0, torch.qint8), N),
    "wrapper subclass": (two_tensor, 8 * N),
    "functorch": (escaped_from_functorch, 4 * N),
    "to numpy": (lambda: torch.zeros(N).numpy()[:1], 4 * N),
    "from numpy": (lambda: torch.from_numpy(np.zeros(N, "f")), 4 * N),
    "overlapping": (overlapping, 4 * N),
    "there and back": (lambda: torch.from_numpy(torch.zeros(N).numpy()), 4 * N),
    "frombuffer": (lambda: torch.frombuffer(bytearray(4 * N), dtype=torch.uint8), 4 * N),
    "capsule": (lambda: torch.utils.dlpack.to_dlpack(torch.zeros(N)), 4 * N),
    "dlpack import": (lambda: torch.from_dlpack(torch.zeros(N)), 4 * N),
    "dlpack to numpy": (lambda: np.from_dlpack(torch.zeros(N)), 4 * N),
    "dlpack from numpy": (lambda: torch.from_dlpack(np.zeros(N, "f")), 4 * N),
}


@pytest.fixture(scope="module")
def planted():
    holders = {}
    for kind, (make, _) in KINDS.items():
        try:
            holders[kind] = [make()]
        except (ImportError, RuntimeError) as error:
            holders[kind] = str(error)
    return holders, heapgraph.snapshot()


@needs_torch
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.dynamo
def test_bytes_of_each_kind(kind, planted):
    holder, snapshot, expected = planted[0][kind], planted[1], KINDS[kind][1]
    if isinstance(holder, str):
        pytest.skip(holder)
    retained = snapshot.retained(holder)
    assert retained.pop("python") < 4 * N or kind == "fake"  # which brings its whole mode
    expected = expected(holder[0]) if callable(expected) else expected
    assert retained == ({"cpu": expected} if expected else {})


def test_tensors_carry_their_metadata():
    base = torch.zeros(3, 5, dtype=torch.bfloat16)
    view = base[1]
    snapshot = heapgraph.snapshot()
    storage = snapshot.retainers(view).target
    assert (storage.device, storage.nbytes) == ("cpu", 30)
    found = {(t.device, t.dtype, t.shape) for t in storage.tensors}
    assert found == {("cpu", "bfloat16", (3, 5)), ("cpu", "bfloat16", (5,))}
    assert set(storage.tensors) <= set(snapshot.tensors(torch.device("cpu")))
    assert (snapshot.tensors("cuda"), snapshot.storages("cuda")) == ([], [])
    sizes = [each.nbytes for each in snapshot.storages()]
    assert sizes == sorted(sizes, reverse=True)
    assert sorted(names(path) for path in snapshot.retainers(view).paths) == [["base"], ["view"]]
    with pytest.raises(TypeError, match="device"):
        snapshot.storages(0)


def test_a_grad_that_never_had_a_python_object_can_be_asked_about_later():
    weight = torch.ones(N, requires_grad=True)
    (weight * 2).sum().backward()
    snapshot = heapgraph.snapshot()
    assert [names(path) for path in snapshot.retainers(weight.grad).paths] == [["weight", ".grad"]]


@needs_torch
def test_a_use_that_nothing_explains_is_an_unknown_holder(program):
    assert "unknown native holder" in program("traced_constant").stdout


@needs_torch
@pytest.mark.dynamo
def test_a_wrappers_answer_is_about_its_inner_tensors():
    jagged = torch.nested.nested_tensor([torch.zeros(N, 2), torch.zeros(1, 2)], layout=torch.jagged)
    answer = heapgraph.snapshot().retainers(jagged)
    assert answer.target.nbytes == 8 * (N + 1)
    assert answer.freed_bytes["cpu"] >= 8 * (N + 1)
    assert [reference.name for reference in answer.cut] == ["jagged"]


@needs_torch
@pytest.mark.long
def test_a_dtensor_counts_its_local_shard(program, tmp_path):
    program(
        "dtensor",
        tmp_path / "store",
        env={"GLOO_SOCKET_IFNAME": "lo"},
    )


@pytest.mark.parametrize(
    "path",
    [
        "_C._data_address",
        "_C._storage_Use_Count",
        "_C._dispatch_keys",
        "_C._DisableFuncTorch",
        "_C._has_storage",
    ],
)
def test_a_missing_private_call_costs_a_note(path, monkeypatch, through_api):
    held = [torch.ones(N, requires_grad=True).exp()]
    monkeypatch.delattr(torch._C, path.removeprefix("_C."))
    answer = heapgraph.snapshot().retainers(held[0])
    assert names(answer.paths[0]) == ["held", "[0]"]
    assert f"lacks torch.{path}" in str(answer)


def test_the_api_of_an_old_release_says_what_is_missing(monkeypatch, through_api):
    monkeypatch.setattr(torch, "__version__", "2.8.0")
    held = {"loss": torch.ones(N, requires_grad=True).exp()}
    answer = heapgraph.snapshot().retainers(held["loss"])
    assert names(answer.paths[-1]) == ["held", "['loss']"]
    assert "Autograd graphs cannot be read through the API of torch 2.8.0" in str(answer)


@needs_torch
@pytest.mark.parametrize("has_threads", [False, True])
def test_a_gradient_is_counted_and_found_without_being_given_a_python_object(program, has_threads):
    program("gradient", has_threads)


def test_parameters_that_share_a_buffer_are_counted_and_are_not_called_slices():
    model = torch.nn.ParameterList(torch.zeros(10 * 9973).chunk(10))
    snapshot = heapgraph.snapshot()
    answer = snapshot.retainers(model[3])
    assert [path.remedy for path in answer.paths] == [None] * len(answer.paths)
    (holder,) = (h for h in snapshot.holders() if answer.target in h.storages)
    assert (holder.role, holder.count) == ("parameters", 10)


@needs_torch
def test_a_buffer_of_many_small_tensors_is_not_described_as_one_of_them():
    parts = [part.detach() for part in torch.zeros(10 * 9973).chunk(10)]
    assert "on cpu, shared by 10 tensors, is" in str(heapgraph.snapshot().retainers(parts[3]))
