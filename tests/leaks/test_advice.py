"""Marks and advice for cycles through torch, weak containers, imports and the assertions."""

import sys
import types
import weakref

import numpy as np
import pytest
from support import Box, collector_off, needs_torch, torch

import heapgraph


def hook_has_its_owner(owner):
    owner.weight = torch.ones(1, requires_grad=True)
    owner.weight.register_hook(lambda grad: owner and grad)


def checkpoint_has_the_callers_closure(owner):
    from torch.utils.checkpoint import checkpoint

    start = torch.ones(3, requires_grad=True)
    owner.outputs = [checkpoint(lambda x: owner and x.exp(), start, use_reentrant=False)]


def context_has_its_output(owner):
    class Copy(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, kept):
            ctx.kept, ctx.output = kept, x.clone()
            return ctx.output

    Copy.apply(torch.ones(1, requires_grad=True), owner)


def cycle_beside_a_graph(owner):
    owner.data = owner.data.requires_grad_().exp()
    owner.hooks = [Box(owner=owner)]


@needs_torch
@pytest.mark.dynamo
@pytest.mark.parametrize(
    ("plant", "mark", "words"),
    [
        (hook_has_its_owner, "[", "This hook refers back to the Box"),
        (checkpoint_has_the_callers_closure, "owner", "weak reference"),
        (context_has_its_output, ".output", "save_for_backward"),
        (cycle_beside_a_graph, ".owner", "weak reference"),
    ],
)
def test_a_cycle_through_torch_gets_the_advice_for_its_own_cause(plant, mark, words):
    with collector_off():
        plant(owner := Box(data=torch.ones(1000)))
        watched = weakref.ref(owner.data)
        del owner
        answer = heapgraph.snapshot().retainers(watched)
        (reference,) = answer.cut
    assert reference.name.startswith(mark) and words in answer.paths[0].remedy, answer
    assert "pack hook." not in str(answer)


def test_a_weak_sets_own_references_are_answered_by_what_keeps_its_members():
    members = [Box(data=np.zeros(1000))]
    tracked = weakref.WeakSet(members)
    snapshot = heapgraph.snapshot()
    inner = snapshot.retainers(tracked.data).target
    (entry,) = (r.target for r in inner.referents if r.name == "(element)")
    answer = snapshot.retainers(entry)
    assert [reference.name for reference in answer.cut] == ["[0]"], answer
    assert answer.freed_bytes["cpu"] == 8000 and "WeakSet" not in str(answer)


@pytest.mark.parametrize("order", [("importer", "definer"), ("definer", "importer")])
def test_a_class_is_shown_under_the_module_that_defines_it(order, monkeypatch):
    for name in order:
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    sys.modules["importer"].__file__ = "importer.py"  # the better root
    exec("class Registry:\n    entries = []", vars(sys.modules["definer"]))
    exec("from definer import Registry", vars(sys.modules["importer"]))
    sys.modules["definer"].Registry.entries.append(np.zeros(1000))
    snapshot = heapgraph.snapshot()
    answer = snapshot.retainers(sys.modules["definer"].Registry.entries[0])
    assert [path.root.label for path in answer.paths] == ["definer"], answer


@needs_torch
def test_the_assertions_mark_every_reference_that_retainers_does():
    registry = Box(by_order=[], by_number={})

    def step():
        registry.by_order.append(tensor := torch.ones(1000))
        registry.by_number[len(registry.by_order)] = tensor

    with pytest.raises(heapgraph.LeakError) as repeated:
        heapgraph.assert_no_leak(step, 3)
    with pytest.raises(heapgraph.LeakError) as block, heapgraph.no_leaks():
        step()
    for error in (repeated.value, block.value):
        assert "by_order" in str(error) and "by_number" in str(error), error
        assert str(error).count("<- drop") == 2
