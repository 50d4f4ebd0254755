"""Looking makes only the calls that read the driver's state, and none of them from the child."""

import ctypes
import os
import warnings
from pathlib import Path

import torch
import torch.autograd.forward_ad as forward_ad

import heapgraph

warnings.simplefilter("ignore")
driver = ctypes.CDLL("libcuda.so.1")
log = Path(os.environ["STANDIN_LOG"])


def look(*expected):
    log.write_text("")
    removers = [heapgraph.snapshot_on_oom("out"), heapgraph.warn_tensor_cycles(device="cpu")]
    snapshot = heapgraph.snapshot()
    heapgraph.snapshot_in_background("file").result()
    for remove in removers:
        remove()
    assert set(log.read_text().split()) == set(expected), log.read_text()
    return snapshot


loss = torch.ones(3, requires_grad=True).sum()
look("cuDeviceGetCount")
assert not torch.cuda.is_initialized()

weight = torch.ones(64, device="cuda", requires_grad=True)
weight.sum().backward()
loss = (weight * 2).tanh().sum()
nested = torch.nested.nested_tensor([torch.zeros(100), torch.zeros(3)]).to("cuda")
sparse = [torch.eye(4).to_sparse().cuda(), torch.eye(4).to_sparse_csr().cuda()]
changed = weight.clone()
stale_view = changed[:3]
changed.mul_(2)
with forward_ad.dual_level():
    dual = forward_ad.make_dual(torch.empty(100, device="cuda"), torch.empty(100, device="cuda"))
    calls = "cuDeviceGetCount", "cuDeviceGet", "cuDevicePrimaryCtxGetState", "cuDeviceGetUuid_v2"
    snapshot = look(*calls)
assert snapshot.retained(nested)["cuda:0"] == 412 and snapshot.retained(sparse)["cuda:0"] > 0
assert "could not be read" not in str(snapshot)

if not (pid := os.fork()):  # which shows that a child's calls are logged
    driver.cudaGetDeviceCount(ctypes.byref(ctypes.c_int()))
    os._exit(0)
os.waitpid(pid, 0)
