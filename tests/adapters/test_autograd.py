"""Autograd graphs are seen whole, and left as they were."""

import gc
import importlib.util
import json
import weakref

import pytest
from support import collector_off, names, needs_api_graphs, needs_torch, run_python, torch, watch

import heapgraph

pytestmark = [needs_torch, pytest.mark.usefixtures("no_garbage")]


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(("family", "count"), [("gpt2", 4), ("conv net", 1)])
def test_retained_bytes_of_a_loss_are_the_profilers_live_bytes(program, family, count):
    """In a process of its own, since transformers would triple every later snapshot of this one."""
    if family == "gpt2" and not importlib.util.find_spec("transformers"):
        pytest.skip("needs transformers")
    results = json.loads(program("profiled_models", family).stdout.splitlines()[-1])
    assert len(results) == count
    for model, (live, retained, freed) in results.items():
        assert live > 500_000
        assert [retained, freed] == pytest.approx([live, live], rel=0.01), model


@pytest.mark.dynamo
def test_no_hook_or_recomputation_runs_and_gradients_are_identical(tmp_path):
    from torch.utils.checkpoint import checkpoint

    def gradients(look):
        torch.manual_seed(0)
        layer = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.Tanh())
        log = tmp_path / "calls"  # a file, so that a call in the forked child would show too

        def note(value):
            with log.open("a") as stream:
                stream.write(".")
            return value

        with torch.autograd.graph.saved_tensors_hooks(lambda t: note(t.detach()), note):
            hidden = layer(torch.randn(4, 8))
        hidden.register_hook(note)
        stale = hidden.clone()
        view = stale[0]
        stale.mul_(2)
        loss = checkpoint(lambda x: layer(note(x)), hidden, use_reentrant=False).sum() + view.sum()
        if look:
            before = log.read_text()
            assert heapgraph.snapshot().retained(loss)["cpu"] > 0
            assert log.read_text() == before
        loss.backward()
        return [parameter.grad for parameter in layer.parameters()]

    assert all(map(torch.equal, gradients(look=True), gradients(look=False)))


def test_packed_objects_that_the_collector_does_not_track_are_counted():
    def offload(tensor):
        return tensor.detach().numpy().copy(), 1

    with torch.autograd.graph.saved_tensors_hooks(offload, lambda packed: torch.tensor(packed[0])):
        loss = torch.ones(1000, requires_grad=True).exp().sum()
    gc.collect()
    assert heapgraph.snapshot().retained(loss)["cpu"] == 4000 + 4000 + 4  # leaf, copy, loss


def grad_points_at_owner(tensor):
    tensor.grad = torch.zeros_like(tensor)
    tensor.grad.owner = tensor
    return ".owner", lambda t: delattr(t.grad, "owner")


def base_holds_view(tensor):
    tensor.row = tensor[:1]
    return ".row", lambda t: delattr(t, "row")


@pytest.mark.parametrize("tie", [grad_points_at_owner, base_holds_view])
def test_cycles_through_cpp_are_uncollectable(tie):
    tensor = torch.zeros(1000)
    (name, untie), memory, target = tie(tensor), watch(tensor), weakref.ref(tensor)
    answer = heapgraph.snapshot().retainers(target)
    assert sorted(reference.name for reference in answer.cut) == [name, "tensor"]
    del tensor
    gc.collect()
    snapshot = heapgraph.snapshot()
    answer = snapshot.retainers(target)
    assert (answer.verdict, [reference.name for reference in answer.cut]) == (
        "uncollectable",
        [name],
    )
    assert [cycle.verdict for cycle in snapshot.cycles()] == ["uncollectable"]
    assert not memory.expired()
    untie(target())
    assert memory.expired()


def test_a_hook_that_captures_its_own_tensor():
    def plant():
        hidden = torch.ones(1000, requires_grad=True) + 1
        hidden.register_hook(lambda grad: grad * hidden)
        return watch(hidden), weakref.ref(hidden)

    with collector_off():
        memory, target = plant()
        answer = heapgraph.snapshot().retainers(target)
        gc.collect()
        assert answer.verdict == ("garbage" if memory.expired() else "uncollectable")
    assert "remove()" in str(answer)
    if target() is not None:
        target()._backward_hooks.clear()
    assert memory.expired()


def test_node_metadata_is_followed():
    loss = torch.ones(3, requires_grad=True).sum()
    loss.grad_fn.metadata["kept"] = torch.zeros(1000)
    answer = heapgraph.snapshot().retainers(weakref.ref(loss.grad_fn.metadata["kept"]))
    assert [names(path) for path in answer.paths] == [["loss", ".grad_fn", ".metadata", "['kept']"]]


@pytest.mark.slow
@pytest.mark.long
def test_a_running_sum_of_100_000_losses_is_attributed_in_full_and_then_freed(program):
    program("running_sum", "long")


@pytest.mark.parametrize(
    "how", ["directly", pytest.param("without fork", marks=[needs_api_graphs, pytest.mark.long])]
)
def test_a_chain_that_is_snapshotted_as_it_grows_is_freed(program, how):
    program("running_sum", how)


@needs_api_graphs
@pytest.mark.parametrize(
    ("fault", "words"),
    [("os.kill(os.getpid(), 9)", "killed by signal"), ("time.sleep(60)", "progress")],
)
def test_through_the_api_a_child_that_fails_leaves_a_shallow_answer_that_says_so(fault, words):
    run_python(f"""
        import os, time, torch, heapgraph
        from heapgraph.adapters.torch.direct.calibration import CACHE, Calibration
        from heapgraph.capture import reading
        from heapgraph.system import fork
        CACHE.calibration = Calibration(None)
        reading.prepare_child = lambda *_: {fault}
        fork.STALL_SECONDS = fork.STALL_SECONDS[:3]
        loss = torch.ones(1000, requires_grad=True).exp().sum()
        answer = heapgraph.snapshot().retainers(loss)
        assert answer.freed_bytes == {{"cpu": 8004}}
        assert {words!r} in answer.notes[0]
    """)
