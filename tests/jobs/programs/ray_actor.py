"""An actor of a local Ray leaks, and is asked as docs/jobs.md says. Under --children it is covered too."""

import glob
import os
import time

import numpy as np
import ray

import heapgraph


@ray.remote
class Ranker:
    def __init__(self):
        self.scores = []

    def rank(self):
        self.scores.append(np.ones(2**17))
        return os.getpid()


def save(self, path):
    return heapgraph.snapshot_in_background(path).result()


ray.init(
    num_cpus=1, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=10**8
)
actor = Ranker.remote()
for name in ("old", "new"):
    pid, *_ = ray.get([actor.rank.remote() for _ in range(10)])
    ray.get(actor.__ray_call__.remote(save, os.path.abspath(f"{name}.heapgraph")))


def latest():
    """The number of the actor's latest snapshot."""
    return max(
        (int(name.split("-")[-2]) for name in glob.glob(f"*/*-{pid}-*.heapgraph")), default=0
    )


enough = latest() + 6  # to tell a leak from warm-up
while latest() < enough:
    ray.get(actor.rank.remote())
    time.sleep(0.2)
ray.shutdown()
