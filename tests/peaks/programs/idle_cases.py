"""Steps that keep memory for too long. Each is run again, mended as its answer says.

Prints, for each, the answer and the peaks that torch's profiler measures, as JSON.
"""

import gc
import json
import sys
from functools import partial

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from workloads import language_model, profiled_peak

import heapgraph

CASES = []


def classifier(width=256, classes=2000, rows=512):
    model = nn.Sequential(nn.Linear(64, width), nn.GELU(), nn.Linear(width, classes))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    return model, optimizer, torch.randn(rows, 64), torch.randint(classes, (rows,))


@CASES.append
def logits_through_backward(mended):
    model, optimizer, inputs, labels = classifier()

    def step():
        logits = model(inputs)
        loss = cross_entropy(logits, labels)
        if mended:
            del logits
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


@CASES.append
def last_steps_batch(mended):
    model, state = nn.Linear(4096, 8), {}

    def step():
        state["batch"] = torch.randn(512, 4096)
        model(state["batch"]).sum().backward()
        if mended:
            del state["batch"]

    return step


@CASES.append
def forward_and_backward_on_one_line(mended):
    model, _, inputs, labels = classifier()
    seen = []
    model[-1].register_forward_hook(lambda module, inputs, output: seen.append(output.detach()))

    def step():
        seen.clear()
        if mended:
            loss = cross_entropy(model(inputs), labels)
            seen.clear()
            loss.backward()
        else:
            cross_entropy(model(inputs), labels).backward()
        model.zero_grad()

    return step


@CASES.append
def last_steps_graph(mended):
    """A loss that is only logged keeps its graph until the next one replaces it."""
    model, optimizer, inputs, labels = classifier()
    state = {}

    def step():
        cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
        state["validation"] = cross_entropy(model(inputs), labels)
        if mended:
            del state["validation"]

    return step


@CASES.append
def gradients_cleared_late(mended):
    model = nn.Sequential(*(nn.Sequential(nn.Linear(256, 256), nn.Tanh()) for _ in range(8)))
    optimizer, inputs = torch.optim.SGD(model.parameters(), lr=0.01), torch.randn(2048, 256)

    def step():
        loss = (model(inputs).repeat(1, 8) * 2).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if mended:
            optimizer.zero_grad()

    return step


@CASES.append
def peak_that_moves(mended):
    """Without `scores`, the second half is still almost as high as the first."""

    def step():
        scores = torch.ones(2**20)
        total = (scores * torch.ones(2**20)).sum()
        if mended:
            del scores
        return total + torch.ones(2**19 * 5).sum()

    return step


@CASES.append
def in_every_micro_batch(mended):
    model, optimizer, inputs, labels = classifier()

    def step():
        for part, wanted in zip(inputs.chunk(4), labels.chunk(4), strict=True):
            logits = model(part)
            loss = cross_entropy(logits, wanted)
            if mended:
                del logits
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


@CASES.append
def checkpoint_never_dropped(mended):
    model, _, inputs, labels = classifier()
    loaded = {name: weight.clone() for name, weight in model.state_dict().items()}
    kept = {"checkpoint": None if mended else loaded}
    del loaded
    return lambda: kept and cross_entropy(model(inputs), labels).backward()


@CASES.append
def named_again(mended):
    model, _, inputs, labels = classifier()

    def step():
        logits = model(inputs)
        loss, rows = cross_entropy(logits, labels), len(inputs)
        if mended:
            logits = range(rows)
        loss.backward()
        return len(logits)

    return step


@CASES.append
def evaluation_with_gradients(mended):
    model = nn.Sequential(*(nn.Sequential(nn.Linear(256, 256), nn.Tanh()) for _ in range(8)))
    inputs = torch.randn(2048, 256)

    def step():
        with torch.set_grad_enabled(not mended):
            return model(inputs).argmax(1)

    return step


@CASES.append
def output_of_transformers(mended):
    """This comes last, since importing transformers slows each snapshot."""
    model, tokens = language_model("llama", "cpu"), torch.randint(2000, (8, 64))

    def step():
        output = model(tokens, labels=tokens)
        loss = output.loss
        if mended:
            del output
        loss.backward()
        model.zero_grad()

    return step


for case in CASES:
    if case.__name__ in sys.argv[1:] or not sys.argv[1:]:
        gc.collect()
        found = heapgraph.peak(case(False))
        report = {"case": case.__name__, "text": str(found), "peak": found.to_dict()}
        del found
        report["measured"] = [
            profiled_peak(partial(case, is_mended)) for is_mended in (False, True)
        ]
        print(json.dumps(report), flush=True)
