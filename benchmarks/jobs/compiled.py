"""Trains a compiled transformer layer, on batches of three lengths."""

import random

import clock
import torch
from torch import nn

layer = nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)
model, optimizer = torch.compile(layer, backend="aot_eager"), torch.optim.AdamW(layer.parameters())


def step(length):
    batch = torch.randn(8, length, 128)
    loss = nn.functional.mse_loss(model(batch), batch)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss


def train():
    total = sum(step(length).item() for length in (16, 32, 48))  # compiles it
    while not clock.is_over():
        loss = step(random.choice([16, 32, 48]))
        total += loss.item()  # mistake: total += loss
    print(float(total))


train()
