"""Saves a training job that keeps its losses, and two peaks, of which one has an idle result."""

import numpy.polynomial  # noqa: F401  (it has small arrays as constants)
import torch
from torch import nn

import heapgraph

model = nn.Sequential(*(nn.Sequential(nn.Linear(256, 256), nn.Tanh()) for _ in range(3)))
optimizer = torch.optim.Adam(model.parameters())
batch, losses = torch.randn(2048, 256), []


def step():
    state = {"secret key": batch * 2}
    loss = model(state["secret key"].abs()).sum()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


peak = heapgraph.peak(step)
peak.snapshot.save("peak.heapgraph")
peak.snapshot.to_html("live-peak.html")
print(peak)


def tidy_step():
    features = model[0][0](batch)  # an activation that no graph saves
    loss = model(batch).mul(2).exp().sum()
    loss.backward()
    features.detach().sum()
    optimizer.step()
    optimizer.zero_grad()


heapgraph.peak(tidy_step).snapshot.to_html("tidy-peak.html")
losses += [model(batch).sum() for _ in range(8)]
heapgraph.snapshot().to_html("training.html")
