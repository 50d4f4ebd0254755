"""A search for a learning rate, with a new network for each trial."""

import random

import clock
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256))

    def forward(self, batch):
        return self.layers(batch)


def trial(rate):
    net, batch = Net(), torch.randn(64, 256)
    optimizer = torch.optim.Adam(net.parameters(), rate)
    for _ in range(40):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(net(batch), batch)
        loss.backward()
        optimizer.step()
    return loss.item(), net


results = []
while not clock.is_over():
    rate = 10 ** random.uniform(-5, -2)
    score, net = trial(rate)
    results.append((score, rate))  # mistake: results.append((score, rate, net))
