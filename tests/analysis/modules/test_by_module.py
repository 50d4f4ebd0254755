"""by_module(), against named_modules() and the tensors' own sizes."""

from itertools import takewhile

import pytest
from json_reference import documented
from support import needs_torch, torch

import heapgraph
from heapgraph.cli.main import main
from heapgraph.results.base import details_of

pytestmark = needs_torch


def block(width):
    return torch.nn.ModuleDict(
        {"mlp": torch.nn.Linear(width, width), "norm": torch.nn.BatchNorm1d(width)}
    )


def make_model():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = torch.nn.Embedding(50, 64), torch.nn.Linear(64, 50, False)
            self.head.weight = self.embed.weight
            self.layers = torch.nn.ModuleList(block(64) for _ in range(3))
            self.odd = torch.nn.ModuleDict({"<b>\x1b[31m": torch.nn.Linear(1, 1)})

        def forward(self, tokens):
            hidden = self.embed(tokens)
            for layer in self.layers:
                hidden = layer["norm"](layer["mlp"](hidden))
            return torch.nn.Softmax(-1)(self.head(hidden))

    return Model()


def rows_of(snapshot, model="model"):
    rows = {row.name: row for row in snapshot.by_module("cpu")}
    return {
        name[len(model) + 1 :]: row for name, row in rows.items() if name.split(".")[0] == model
    }


def total(tensors):
    return sum(tensor.nbytes for tensor in tensors)


@pytest.mark.dynamo
def test_each_module_has_the_bytes_of_its_own_tensors_and_its_childrens():
    model = make_model()
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.arange(32)).sum().backward()
    optimizer.step()
    rows = rows_of(heapgraph.snapshot())
    assert list(rows) == [name.replace("\x1b", "\\x1b") for name, _ in model.named_modules()]
    for name in ("", "embed", "layers", "layers.1", "layers.2.norm"):
        module = model.get_submodule(name)
        trained = [weight for weight in module.parameters() if weight.grad is not None]
        expected = {
            "parameters": total(module.parameters()),
            "buffers": total(module.buffers()),
            "gradients": total(weight.grad for weight in trained),
            "optimizer state": sum(total(optimizer.state[weight].values()) for weight in trained),
        }
        assert rows[name].bytes_by_role == {role: n for role, n in expected.items() if n}
        assert rows[name].type_name == type(module).__name__ and not rows[name].inferred
    assert rows["head"].bytes_by_role == {}  # a tied weight counts once


def test_one_buffer_is_split_among_the_parameters_that_lie_in_it():
    model, flat = (
        torch.nn.Sequential(torch.nn.Linear(10, 10, False), torch.nn.Linear(10, 30, False)),
        torch.ones(400),
    )
    model[0].weight.data, model[1].weight.data = flat[:100].view(10, 10), flat[100:].view(30, 10)
    sizes = [row.bytes_by_role["parameters"] for row in rows_of(heapgraph.snapshot()).values()]
    assert sizes == [1600, 400, 1200]


def test_an_answer_says_which_module_made_its_tensor():
    model, tokens = make_model(), torch.arange(32)
    kept = model.layers[1]["mlp"](model.embed(tokens))
    inferred = str(heapgraph.snapshot().retainers(kept))
    assert "It was made in model.layers.1.mlp (inferred from its graph)." in inferred
    with heapgraph.record_allocations(), torch.no_grad():
        kept, result = model.layers[2]["mlp"](kept), model(tokens)
    snapshot = heapgraph.snapshot()
    assert "It was made in model.layers.2.mlp by aten::addmm." in str(snapshot.retainers(kept))
    assert snapshot.retainers(result).to_dict()["made_by"] == {  # the Softmax is gone
        "module": "model",
        "operator": "aten::_softmax",
        "phase": "forward",
        "inferred": False,
    }
    assert "made in" not in str(snapshot.retainers(tokens))


def test_frozen_layers_are_known_by_the_weights_that_they_save():
    layers = torch.nn.Linear(64, 64, False), torch.nn.Sigmoid()
    model = torch.nn.Sequential(*layers, torch.nn.Linear(64, 8, False)).requires_grad_(False)
    result = model(torch.ones(32, 64, requires_grad=True))
    rows = rows_of(heapgraph.snapshot())
    assert rows["1"].bytes_by_role == {"activations": 32 * 64 * 4} and rows["1"].inferred
    assert rows["2"].bytes_by_role["activations"] == result.nbytes


def test_a_file_from_mid_step_leads_with_the_table_and_has_a_command(tmp_path, capsys, no_garbage):
    model, path, printed = make_model(), str(tmp_path / "file"), []

    def save(*_):
        snapshot = heapgraph.snapshot()
        snapshot.save(path)
        printed.append(str(snapshot.by_module()))

    model.head.register_forward_hook(save)
    with heapgraph.record_allocations():
        model(torch.arange(32).repeat(512))
    loaded = heapgraph.load(path)
    assert str(loaded).startswith("By module\n") and [str(loaded.by_module())] == printed
    assert "layers[*].mlp  Linear, 3 times" in printed[0] and "inferred" not in printed[0]
    assert main(["modules", path]) == 0 and printed[0] in capsys.readouterr().out
    assert main(["modules", path, "-n", "100"]) == 0 and "\x1b" not in capsys.readouterr().out
    assert main(["modules", path, "--json"]) == 0
    content = documented(capsys.readouterr().out)
    models = [row for row in content["items"] if row["name"] == "model"]
    assert models == [rows_of(loaded)[""].to_dict()] and "outside_modules" in content
    assert not str(heapgraph.snapshot()).startswith("By module")


def labels_of(layers):
    """The rows below some layers, by their names, with how many modules each stands for."""
    rows = details_of(heapgraph.snapshot().by_module("cpu")).rows()
    model = next(at for at, row in enumerate(rows) if row.name == "layers")
    below = takewhile(lambda row: row.parent >= 0, rows[model + 1 :])
    return {row.name: len(row.members) for row in below}


def holding(*sizes):
    """A module with a child for each size, which has a buffer of that many numbers."""
    module = torch.nn.ModuleList(torch.nn.Identity() for _ in sizes)
    for child, size in zip(module, sizes, strict=True):
        child.register_buffer("data", torch.ones(size))
    return module


@pytest.mark.parametrize(
    ("sizes", "labels"),
    [
        ([100, 104, 98], {"[*]": 3}),
        ([100, 100, 100, 900, 100, 100], {"[0, 1, 2, 4, 5]": 5, "[3]": 1}),
        ([100] * 5 + [50] + [100] * 4, {"[0-4, 6-9]": 9, "[5]": 1}),
        ([100, 200] * 5, {"[0, 2, ..., 8]": 5, "[1, 3, ..., 9]": 5}),
    ],
)
def test_only_like_layers_share_a_row_and_its_name_has_exactly_those(sizes, labels):
    layers = holding(*sizes)
    assert labels_of(layers) == labels


def test_layers_of_one_size_are_not_alike_if_their_parts_differ():
    layers = torch.nn.ModuleList([holding(100, 900), holding(900, 100), holding(100, 900)])
    assert labels_of(layers) == {
        "[0, 2]": 2,
        "[0, 2][0]": 2,
        "[0, 2][1]": 2,
        "[1]": 1,
        "[1][0]": 1,
        "[1][1]": 1,
    }
