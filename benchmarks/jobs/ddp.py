"""Trains on two ranks with DistributedDataParallel. Only the second one keeps samples."""

import os

import clock
import torch
import torch.distributed as dist
from torch import nn


def train(rank):
    dist.init_process_group(
        "gloo", init_method=f"file://{os.getcwd()}/meeting", rank=rank, world_size=2
    )
    layers = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256))
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer, samples, is_over = torch.optim.Adam(model.parameters()), [], torch.zeros(1)
    while not is_over:
        batch = torch.randn(64, 256)
        output = model(batch)
        nn.functional.mse_loss(output, batch).backward()
        optimizer.step()
        optimizer.zero_grad()
        if rank == 1:
            samples[:] = [output.detach()]  # mistake: samples.append(output.detach())
        dist.all_reduce(is_over.fill_(clock.is_over()))
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(train, nprocs=2)
