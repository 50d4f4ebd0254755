"""Asks about models and rows, follows each answer, and checks it against what is really freed."""

import gc
import types

import torch
from torch.multiprocessing.reductions import StorageWeakRef

import heapgraph

gc.disable()
job = types.SimpleNamespace()


def watched(tensors):
    return [(StorageWeakRef(t.untyped_storage()), t.untyped_storage().nbytes()) for t in tensors]


def freed(watches):
    gc.collect()
    return sum(nbytes for reference, nbytes in watches if reference.expired())


def cut(answer):
    return sorted(reference.name for reference in answer.cut)


def train():
    job.model = torch.nn.Sequential(torch.nn.Linear(64, 300), torch.nn.BatchNorm1d(300))
    job.optimizer = torch.optim.Adam(job.model.parameters())
    job.last_loss = job.model(torch.ones(2, 64)).sum()
    job.last_loss.backward()
    job.optimizer.step()


def a_model_whose_weights_stay():
    train()
    job.ema = {"mean": job.model[1].running_mean}
    own = watched(t for p in job.model.parameters() for t in (p, p.grad))
    own += watched(job.model.buffers())
    others = watched(t for state in job.optimizer.state.values() for t in state.values())
    others += watched([job.last_loss])
    snapshot = heapgraph.snapshot()
    answer = snapshot.retainers(job.model)
    stay, text = answer.survivors, str(answer)
    assert cut(answer) == [".model"] and cut(stay) == [".last_loss", ".optimizer", "['mean']"], text
    assert "of its parameters, gradients and other tensors would stay" in text, text
    assert text.splitlines()[-1].startswith("Dropping all 3 references as well frees"), text
    assert answer.to_dict()["survivors"]["freed_bytes"] == stay.freed_bytes
    assert snapshot.retainers(stay.target).target == stay.target
    del job.model
    first = freed(own + others)
    assert first == answer.freed_bytes["cpu"] == 1208
    roles = {holder.role for holder in heapgraph.snapshot().holders()}
    assert {"parameters", "gradients", "optimizer state"} <= roles
    del job.last_loss, job.optimizer, job.ema["mean"]
    assert freed(own + others) - first == stay.freed_bytes["cpu"]
    assert all(reference.expired() for reference, _ in own)


def a_model_that_takes_all_with_it_and_a_list_that_does_not():
    job.model, job.batches = torch.nn.Linear(3, 3), [torch.ones(50), torch.ones(70)]
    job.current = job.batches[1]
    snapshot = heapgraph.snapshot()
    assert snapshot.retainers(job.model).survivors is None
    assert snapshot.retainers(job.current).survivors is None
    stay = snapshot.retainers(job.batches).survivors
    assert cut(stay) == [".current"] and stay.freed_bytes == {"cpu": 280}
    both = snapshot.retainers(job.batches[0], job.batches[1])
    assert cut(both) == [".current", "[0]", "[1]"] and both.freed_bytes == {"cpu": 480}, str(both)


def a_weight_is_reached_through_its_model():
    train()
    deep = job.model
    for _ in range(4):  # so that the path through the optimizer is shorter
        deep = torch.nn.ModuleDict({"inner": deep})
    job.model = deep
    del deep, job.last_loss
    snapshot = heapgraph.snapshot()
    weight = snapshot.at("job.model.inner.inner.inner.inner[0].weight")
    path = snapshot.retainers(
        snapshot.at("job.model.inner.inner.inner.inner[0].weight.grad")
    ).paths[0]
    assert [r.name for r in path.references][-4:-1] == ["[0]", ".weight", ".grad"], str(path)
    state = "job.optimizer.state[<Parameter inner.inner.inner.inner.0.weight>]['exp_avg']"
    assert "inner.inner.inner.inner.0.weight" in str(snapshot.retainers(snapshot.at(state)))
    assert snapshot.at(state).shape == weight.shape == (300, 64)


def a_row_has_one_cut():
    layer = torch.nn.Linear(100, 100)
    job.history = [layer(torch.ones(300, 100)).tanh().mean() for _ in range(97)]
    job.model = layer
    del layer
    snapshot = heapgraph.snapshot()
    row = snapshot.holders()[0]
    answer = snapshot.retainers(row)
    text = str(answer)
    assert len(answer.cut) == 97 and answer.freed_bytes["cpu"] == row.retained_bytes["cpu"], text
    assert answer.freed_bytes["python"] > 97 * 1000, "the graphs' nodes go too"
    assert "in 97 autograd graphs, is kept alive by 1 holder" in text, text
    assert "<- drop these; stored at whole_models.py" in text and "these 97 entries" in text, text
    assert answer.freed_bytes["cpu"] == 97 * (2 * 4 * 300 * 100 + 4)


for check in (
    a_model_whose_weights_stay,
    a_model_that_takes_all_with_it_and_a_list_that_does_not,
    a_weight_is_reached_through_its_model,
    a_row_has_one_cut,
):
    check()
    vars(job).clear()
    gc.collect()
