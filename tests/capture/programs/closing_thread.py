"""Takes snapshots while a thread drops tensors, and at once closes the mappings that they used."""

import mmap
import threading
import time

import numpy as np
import torch

import heapgraph

errors, rounds, stop = [], [], threading.Event()


def load():
    while not stop.is_set():
        mapping = mmap.mmap(-1, 2**20)
        batch = torch.from_numpy(np.frombuffer(mapping))
        time.sleep(0.005)
        del batch
        try:
            mapping.close()
        except BufferError as error:
            errors.append(error)
        rounds.append(None)


thread = threading.Thread(target=load)
thread.start()
for native in (None, True, False):
    heapgraph.snapshot(native=native)
stop.set()
thread.join()
assert len(rounds) > 10
print(len(errors), "errors")
