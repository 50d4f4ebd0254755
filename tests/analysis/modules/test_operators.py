"""Activations by operator and shape."""

import contextlib

import pytest
from support import needs_api_graphs, needs_torch, run_python, torch

import heapgraph
from heapgraph.analysis.modules.operators import activation_groups, activation_sentences
from heapgraph.results.base import details_of

pytestmark = [needs_torch, pytest.mark.usefixtures("no_garbage")]


def groups_in(snapshot):
    found = activation_groups(details_of(snapshot).attribution(), "cpu")
    return {group.title: group for group in found}


def attention(x):
    return (x @ x.T).softmax(-1) @ x


@needs_api_graphs
@pytest.mark.parametrize("is_recorded", [False, True])
def test_the_groups_of_a_graph(is_recorded, tmp_path):
    x = torch.ones(1000, 4, requires_grad=True)
    with heapgraph.record_allocations() if is_recorded else contextlib.nullcontext():
        for _ in range(3):
            x = attention(x)
        snapshot = heapgraph.snapshot()
    group = groups_in(snapshot)["3 softmax outputs of [1000, 1000]"]
    line = f"test_operators.py:{attention.__code__.co_firstlineno + 1} in attention"
    assert group.nbytes == 12_000_000
    assert [each.rpartition("/")[2] for each in group.lines] == ([line] if is_recorded else [])
    sentences = activation_sentences(details_of(snapshot).attribution(), "cpu")
    assert any(each.startswith(f"{group.title} take 11.4 MiB") for each in sentences)
    snapshot.save(tmp_path / "saved.heapgraph")
    assert groups_in(heapgraph.load(tmp_path / "saved.heapgraph")) == groups_in(snapshot)


def test_the_variables_of_a_pass_without_a_graph():
    class Attention(torch.nn.Module):
        def forward(self, x):
            scores = x @ x.T
            weights = scores.softmax(-1)
            return heapgraph.snapshot(), weights

    dataset = torch.ones(2000, 1000)
    with torch.no_grad():
        found = groups_in(Attention()(dataset[:1000])[0])
    line = Attention.forward.__code__.co_firstlineno + 2
    assert found["1 softmax output of [1000, 1000]"].lines[0].endswith(f":{line} in forward")
    assert "1 tensor of [1000, 1000]" in found and not any("2000" in title for title in found)


@needs_api_graphs
def test_the_groups_in_a_backward_pass():
    x, taken = torch.ones(1000, 4, requires_grad=True), []
    weights = (attention(x) @ x.T).softmax(-1)
    weights.register_hook(lambda _: taken.append(heapgraph.snapshot()))
    loss = weights.exp().sum()
    del weights
    loss.backward()
    assert {"2 softmax outputs of [1000, 1000]", "1 tensor of [1000, 1000]"} <= {*groups_in(*taken)}


@pytest.mark.slow
@pytest.mark.parametrize("call", ["Attention()", "Attention().forward"])
def test_the_groups_where_an_allocation_has_failed(call, tmp_path):
    source = f"""
        import heapgraph, torch

        class Attention(torch.nn.Module):
            def forward(self, x):
                weights = torch.softmax(x @ x.T, -1)
                return torch.empty(2**46)

        def main():
            dataset = torch.ones(2000, 1000)
            with torch.no_grad():
                {call}(torch.ones(1000, 4))

        heapgraph.snapshot_on_oom(".")
        main()
    """
    run_python(source, cwd=tmp_path, check=False)
    (file,) = tmp_path.glob("*.heapgraph")
    assert list(groups_in(heapgraph.load(file))) == ["1 softmax output of [1000, 1000]"]
