"""Reads real models both directly and through torch's API, and compares what the two find.

Arguments: a device, and the models.
"""

import gc
import sys
import warnings
from collections import Counter

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import heapgraph
from heapgraph.adapters.torch.direct.calibration import CACHE, Calibration
from heapgraph.graph.schema import Trait

warnings.simplefilter("ignore")
DEVICE = sys.argv[1]
HAS_API_GRAPHS = tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 10)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.mix, self.out = (
            nn.LayerNorm(16),
            nn.Linear(16, 48, False),
            nn.Linear(16, 16, False),
        )

    def forward(self, x):
        queries, keys, values = self.mix(self.norm(x)).chunk(3, -1)
        return x + self.out((queries @ keys.T).softmax(-1) @ values).relu_()


def blocks(call):
    model = nn.Sequential(nn.Embedding(50, 16), Block(), Block()).to(DEVICE)
    return model, call(model, torch.arange(9, device=DEVICE))[[0, 2]].square().mean()


def transformer():
    model = nn.Transformer(16, 2, 2, 1, 32)
    return model, model(torch.ones(5, 2, 16), torch.ones(4, 2, 16)).sum()


def conv_and_lstm():
    model = nn.Sequential(nn.Conv1d(3, 4, 3), nn.BatchNorm1d(4), nn.MaxPool1d(2), nn.LSTM(4, 5))
    return model, model(torch.ones(2, 3, 10))[0].sum()


def second_order():
    model, loss = blocks(lambda model, x: model(x))
    return model, sum(
        g.sum() for g in torch.autograd.grad(loss, list(model.parameters()), create_graph=True)
    )


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(vocab_size=99, n_embd=16, n_head=2, n_layer=2))
    return model, model(torch.arange(8)[None], labels=torch.arange(8)[None]).loss


MODELS = {
    "blocks": lambda: blocks(lambda model, x: model(x)),
    "checkpointed": lambda: blocks(lambda model, x: checkpoint(model, x, use_reentrant=False)),
    "compiled": lambda: blocks(lambda model, x: torch.compile(model, backend="aot_eager")(x)),
    **{make.__name__: make for make in (transformer, conv_and_lstm, second_order, gpt2)},
}


def nodes_by_api(loss):
    """The types of a graph's nodes, and the names of what each saved, as any release gives them."""
    types, saved, seen, waiting = Counter(), Counter(), {loss.grad_fn}, [loss.grad_fn]
    while waiting:
        node = waiting.pop()
        types[type(node).__name__] += 1
        for name in dir(node):
            if name.startswith("_saved_") and torch.is_tensor(getattr(node, name)):
                saved[f"saved {name.removeprefix('_saved_')!r}"] += 1
        following = {each for each, _ in node.next_functions} - seen - {None}
        seen |= following
        waiting += following
    return types, saved


def described(snapshot, loss):
    graph = snapshot.graph
    nodes = [snapshot.node(node) for node in graph.nodes_with(Trait.AUTOGRAD).tolist()]
    references = [(node.type_name, each) for node in nodes for each in node.referents]
    return {
        "tensors": Counter((tensor.device, tensor.label) for tensor in snapshot.tensors()),
        "storages": Counter((each.device, each.nbytes) for each in snapshot.storages()),
        "nodes": Counter(node.type_name for node in nodes),
        "saved": Counter(
            (kind, each.name, each.target.label)
            for kind, each in references
            if "saved '" in each.name
        ),
        "edges": sum(each.name == ".next_functions" for _, each in references),
        "retained": {d: n for d, n in snapshot.retained(loss).items() if d != "python"},
    }


for name in sys.argv[2:]:
    model, loss = MODELS[name]()
    while gc.collect():
        pass
    wrappers = sum(
        isinstance(each, torch.Tensor | torch.UntypedStorage) for each in gc.get_objects()
    )
    snapshot = heapgraph.snapshot(native=False)
    assert not snapshot.graph.facts.notes, snapshot.graph.facts.notes
    assert wrappers == sum(
        isinstance(each, torch.Tensor | torch.UntypedStorage) for each in gc.get_objects()
    )
    direct = described(snapshot, loss)
    assert direct["retained"] and direct["saved"], name
    if HAS_API_GRAPHS:
        calibration, CACHE.calibration = CACHE.calibration, Calibration(None)
        through_api = described(heapgraph.snapshot(native=False), loss)
        CACHE.calibration = calibration
        for key, value in direct.items():
            other = through_api[key]
            assert value == other, (
                name,
                key,
                (value - other, other - value)
                if key not in ("edges", "retained")
                else (value, other),
            )
    else:
        types, saved = nodes_by_api(loss)
        found = Counter(each[1] for each in direct["saved"].elements() if "[" not in each[1])
        # A checkpoint's frame holds a node that no edge leads to.
        assert not types - direct["nodes"] and found == saved, (name, found, saved)
        assert types == direct["nodes"] or name == "checkpointed", name
    print(name, direct["nodes"].total(), "nodes agree")
    del model, loss
    torch.compiler.reset() if name == "compiled" else None
