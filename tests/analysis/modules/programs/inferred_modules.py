"""Runs models with and without a record. No module may be inferred more than it was seen to make."""

import gc
import sys
import tempfile
from contextlib import nullcontext

import torch
from torch import nn
from torch.nn import functional as F

import heapgraph

WIDTH = 64


class Net(nn.Module):
    """Some modules, and a function of this one and its input."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def linear(outputs=WIDTH, **options):
    return nn.Linear(WIDTH, outputs, **options)


def frozen(module):
    return module.requires_grad_(False)


def mlp():
    return Net(lambda m, x: m.down(m.act(m.up(x))), up=linear(), act=nn.GELU(), down=linear())


def adapted(base):
    adapter = nn.ModuleDict({"a": linear(4), "b": nn.Linear(4, base.out_features)})
    return Net(
        lambda m, x: m.base(x) + m.lora["b"](m.lora["a"](x)) * 2, base=frozen(base), lora=adapter
    )


def between_blocks(m, x):
    for block in m.blocks:
        x = (x + block(x)).sin().tanh()
    return x


def through_layers(m, x):
    for layer in m.layers:
        x = layer(x).relu()
    return x


def called_again(m, x):
    for _ in range(3):
        x = m.cell(x).sigmoid()
    return m.head(x)


def in_one_buffer(model):
    weights = list(model.parameters())
    flat = torch.randn(sum(weight.numel() for weight in weights))
    for weight, part in zip(weights, flat.split([each.numel() for each in weights]), strict=True):
        weight.data = part.view_as(weight)
    return model


def tied(*, with_head):
    parts = {"embed": nn.Embedding(500, WIDTH), "body": mlp(), "head": linear(500, bias=False)}
    parts["head"].weight = parts["embed"].weight

    def forward(m, x):
        hidden = m.body(m.embed(x[..., 0].long().abs()))
        return (m.head(hidden) if with_head else hidden @ m.embed.weight.T).exp()

    return Net(forward, **parts) if with_head else Net(forward, embed=parts["embed"], body=mlp())


def only_biases():
    model = frozen(Net(lambda m, x: m.last(m.first(x).tanh()), first=linear(), last=linear()))
    model.first.bias.requires_grad_(True)
    return model


def scale():
    return Net(lambda m, x: m.gamma * x, gamma=nn.Parameter(torch.ones(WIDTH)))


def rms_norm():
    def forward(m, x):
        return m.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))

    return Net(forward, weight=nn.Parameter(torch.ones(WIDTH)))


def chain(**parts):
    """A model that calls its parts in turn, with a function after each."""

    def forward(m, x):
        for name in parts:
            x = getattr(m, name)(x).sin()
        return x

    return Net(forward, **parts)


def table():
    module = nn.Identity()
    module.register_buffer("cos", torch.ones(8, 32, WIDTH))
    return module


# For each model, the modules whose activations must also be found in full.
PLAIN = {
    "frozen head": (lambda: chain(layer=adapted(linear()), head=frozen(linear(900))), ["head"]),
    "one buffer": (lambda: in_one_buffer(chain(layer=adapted(linear()), head=frozen(linear(900)))), ["head"]),
    "frozen start": (lambda: chain(start=frozen(mlp()), rest=mlp()), ["rest"]),
    "only biases": (only_biases, []),
    "between blocks": (lambda: Net(between_blocks, blocks=nn.ModuleList(mlp() for _ in range(3))), ["blocks.1.up"]),
    "uncalled sequence": (lambda: Net(through_layers, layers=nn.Sequential(linear(), linear())), []),
    "called again": (lambda: Net(called_again, cell=mlp(), head=linear()), ["cell.up"]),
    "unused layer": (lambda: Net(lambda m, x: m.b(F.relu(m.a(x))), a=linear(), relu=nn.ReLU(), b=linear()), []),
    "after a sequence": (lambda: Net(lambda m, x: m.s(x).relu(), s=nn.Sequential(linear(), nn.ReLU())), ["s.1"]),
    "in place": (lambda: nn.Sequential(linear(), nn.ReLU(True), nn.Dropout(), linear()), ["", "3"]),
    "in place, flat": (lambda: nn.Sequential(nn.Flatten(0, 1), linear(), nn.ReLU(True), linear()), ["1"]),
    "tied head": (lambda: tied(with_head=True), ["body"]),
    "tied function": (lambda: tied(with_head=False), ["body"]),
    "scale": (lambda: chain(first=linear(), scale=scale(), norm=rms_norm(), last=linear()), ["norm"]),
    "buffer": (lambda: Net(lambda m, x: m.b(m.a(x) * m.table.cos), a=linear(), table=table(), b=linear()), []),
    "encoder": (lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(WIDTH, 4, 128, batch_first=True), 2), ["layers.1.norm1"]),
}  # fmt: skip


def lora_model(kind):
    import peft
    import transformers

    if kind == "gpt2":
        config = transformers.GPT2Config(n_layer=2, n_embd=32, n_head=2, vocab_size=5000)
        lora = peft.LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True)
    else:
        shape = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
        config = transformers.LlamaConfig(num_hidden_layers=2, vocab_size=5000, **shape)
        lora = peft.LoraConfig(r=2, target_modules="all-linear", lora_dropout=0.1)
    with tempfile.TemporaryDirectory() as folder:
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        lm = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(folder), lora)
    return Net(lambda m, x: m.lm(x[..., 0].long().abs(), use_cache=False).logits, lm=lm.train())


HEAD = ["lm.base_model.model.lm_head"]
LORA = {kind: (lambda kind=kind: lora_model(kind), HEAD) for kind in ("gpt2", "llama")}


def activations(model, context, precision):
    """Run a model and a loss, and return the bytes of each module by its name in the model."""
    with context, torch.autocast("cpu", enabled=precision == "mixed"):
        output = model(torch.randn(8, 32, WIDTH))
        loss = output.float().softmax(-1).square().mean()  # noqa: F841
    first, *rest = rows = heapgraph.snapshot(native=False).by_module()
    assert len(rest) + 1 == len(list(model.modules())), rows
    return {
        row.name.removeprefix(first.name)[1:]: row.bytes_by_role.get("activations", 0)
        for row in rows
    }


def mistakes(make, complete, precision):
    model = make()
    inferred = activations(model, nullcontext(), precision)
    recorded = activations(model, heapgraph.record_allocations(), precision)
    scalars = 100  # bytes, which operators wrap without being recorded
    wrong = [name for name in recorded if inferred[name] > recorded[name] + scalars]
    if precision == "full":
        wrong += [name for name in complete if not inferred[name] >= recorded[name] > 0]
    return {name: (inferred[name], recorded[name]) for name in wrong}


failures = {}
for title, (make, complete) in {"plain": PLAIN, "lora": LORA}[sys.argv[1]].items():
    for precision in ("full", "mixed") if title in ("frozen head", "scale", "llama") else ("full",):
        gc.collect()
        if found := mistakes(make, complete, precision):
            failures[title, precision] = found
assert not failures, failures
