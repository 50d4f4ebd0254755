"""Trains a GAN, with an exponential moving average of its generator."""

import copy

import clock
import torch
from torch import nn

generator = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1024))
critic = nn.Sequential(nn.Linear(1024, 1024), nn.LeakyReLU(), nn.Linear(1024, 1))
average = copy.deepcopy(generator).eval()
for_generator, for_critic = (torch.optim.Adam(each.parameters()) for each in (generator, critic))
metrics = {"realism": []}


def log(name, value):
    metrics[name].append(value)


while not clock.is_over():
    fake = generator(torch.randn(64, 64))
    for_critic.zero_grad()
    (critic(fake.detach()) - critic(torch.rand(64, 1024))).sigmoid().mean().backward()
    for_critic.step()
    for_generator.zero_grad()
    critic(fake).neg().sigmoid().mean().backward()
    for_generator.step()
    with torch.no_grad():
        for old, new in zip(average.parameters(), generator.parameters(), strict=True):
            old.lerp_(new, 0.01)
    realism = critic(average(torch.randn(16, 64))).mean()
    log("realism", realism.item())  # mistake: log("realism", realism)
