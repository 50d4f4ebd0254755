"""Compares each batch's hidden features with its input, by a forward hook."""

import clock
import torch
from torch import nn

model = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 1024), nn.Linear(1024, 8))


@torch.no_grad()
def similarity(batch):
    scores = []

    def compare(module, inputs, output):
        scores[:] = [torch.cosine_similarity(output[:1, :256], batch[:1])]

    handle = model[1].register_forward_hook(compare)  # or here
    model(batch)
    handle.remove()  # mistake: del handle
    return scores[0].item()


while not clock.is_over():
    similarity(torch.randn(128, 256))
