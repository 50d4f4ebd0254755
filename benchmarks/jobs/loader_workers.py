"""Trains a small convolutional network on images that two persistent workers decode."""

import clock
import numpy
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Images(Dataset):
    def __init__(self):
        self.seen = {}

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        image = numpy.random.default_rng(index).random((3, 48, 48), numpy.float32)
        self.seen[index % 16] = image  # mistake: self.seen[index] = image
        return torch.from_numpy(image), index % 10


def main():
    model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32 * 46**2, 10))
    optimizer = torch.optim.Adam(model.parameters())
    for images, labels in DataLoader(Images(), 16, shuffle=True, num_workers=2):
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
        if clock.is_over():
            break


main()
