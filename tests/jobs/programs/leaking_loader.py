"""One DataLoader worker leaks, inside main(), until it has saved four snapshots."""

import glob
import os
import time

import torch


class Images(torch.utils.data.Dataset):
    def __init__(self):
        self.decoded = []

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        image = torch.rand(64, 256)
        if is_leaking := torch.utils.data.get_worker_info().id == 1:
            self.decoded.append(image)
        time.sleep(0.01)
        return image, is_leaking and len(glob.glob(f"*/*-{os.getpid()}-*.heapgraph")) >= 4


def main():
    model = torch.nn.Linear(256, 8)
    for images, is_enough in torch.utils.data.DataLoader(Images(), 2, num_workers=2):
        model(images).sum().backward()
        if is_enough.any():
            break


if __name__ == "__main__":
    main()
