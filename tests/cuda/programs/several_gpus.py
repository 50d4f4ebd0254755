"""Each GPU has its own ledger, under CUDA's number for it. A context without tensors is pointed out."""

import os

import driver
import torch
from driver import MIB

import heapgraph

torch.cuda.mem_get_info(0)
kept = torch.ones(8 * MIB, device="cuda:1")
snapshot = heapgraph.snapshot()
print(snapshot)
idle, busy = driver.checked(snapshot, 0), driver.checked(snapshot, 1)
assert busy.parts["tensors and arrays"] == kept.nbytes and "tensors and arrays" not in idle.parts
assert "no tensor" in str(idle) and "set_device()" in str(idle) and "no tensor" not in str(busy)
if idle.process is not None:
    (saving,) = heapgraph.diagnose(snapshot).savings
    assert (saving.device, saving.nbytes) == ("cuda:0", idle.process), saving
    driver.open_context(0)
    driver.allocate(2 * idle.process // MIB + 100)
    assert not heapgraph.diagnose(heapgraph.snapshot()).savings  # a library uses that GPU
    snapshot = heapgraph.snapshot()

# Another rank, which sees only the second of these GPUs, and calls it its first.
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[1]
with driver.neighbour(100):
    assert list(heapgraph.snapshot().diff(snapshot).gpu_bytes_by_part) == ["cuda:1"]
