"""A teacher that no optimizer trains gets a hint, until it is frozen."""

import torch
from torch import nn

import heapgraph


def net():
    return nn.Sequential(*(nn.Sequential(nn.Linear(256, 256), nn.GELU()) for _ in range(6)))


def step():
    nn.functional.mse_loss(student(inputs), teacher(inputs)).backward()
    optimizer.step()
    optimizer.zero_grad()


teacher, student, inputs = net().eval(), net(), torch.ones(2048, 256)
optimizer = torch.optim.SGD(student.parameters(), 0.1)
before = heapgraph.peak(step)
(hint,) = before.to_dict()["untrained"]
assert "torch.no_grad()" in hint["advice"] and hint["advice"] in str(before), before

teacher.requires_grad_(False).zero_grad()
after = heapgraph.peak(step)
assert not after.to_dict()["untrained"], after
assert abs(before.nbytes - after.nbytes - hint["nbytes"]) < 0.1 * hint["nbytes"], (before, after)
