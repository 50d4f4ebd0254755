"""After each thing that takes a GPU's memory, the ledger is the driver's, and a diff names it."""

import json
import threading
import warnings

import driver
import torch
from driver import MIB

import heapgraph

assert heapgraph.snapshot().gpus == [] and not torch.cuda.is_initialized()
weight = torch.ones(256, 256, device="cuda")
latest = heapgraph.snapshot()
assert driver.checked(latest).parts["tensors and arrays"] == weight.nbytes


def change():
    global latest
    earlier, latest = latest, heapgraph.snapshot()
    found = latest.diff(earlier)
    print(driver.checked(latest), found, sep="\n\n", end="\n\n")
    parts = found.gpu_bytes_by_part.get("cuda:0", {})
    assert sum(parts.values()) == latest.gpus[0].used - earlier.gpus[0].used
    return parts, str(found)


assert change()[0] == {}
weight @ weight
parts, text = change()
workspace = parts["cuBLAS workspaces"]
assert workspace == torch.cuda.memory_allocated() - weight.nbytes and "reuse" not in text

for _ in range(40):
    driver.allocate(4)
parts, text = change()
assert driver.rest(parts) == sum(parts.values()) == 160 * MIB
assert text.startswith("No change in tensor memory, but cuda:0 gained 160.0 MiB in "), text

for _ in range(5):
    with torch.cuda.stream(torch.cuda.Stream()):
        weight @ weight
thread = threading.Thread(target=torch.mm, args=(weight, weight))
thread.start()
thread.join()
parts, text = change()
assert parts["cuBLAS workspaces"] == 6 * workspace
assert "cuBLAS workspaces: 7, for 6 streams and 2 threads" in text and "reuse them" in text, text
torch._C._cuda_clearCublasWorkspaces()
assert change()[0]["cuBLAS workspaces"] == -7 * workspace

for size in range(1000, 1200):
    torch.fft.fft(torch.empty(size, dtype=torch.cfloat, device="cuda"))
parts, text = change()
assert "with 200 cuFFT plans" in text and "cufft_plan_cache.max_size" in text, text
torch.backends.cuda.cufft_plan_cache.clear()
assert driver.rest(change()[0]) < 0

with driver.neighbour(64) as other:
    parts, text = change()
    gpu = latest.gpus[0]
    if gpu.process is not None:
        assert set(parts) == {"other processes"} and f"(pid {other.pid}) with" in str(gpu), gpu
        assert gpu.to_dict()["other_processes"][0]["name"].startswith("python")
    saved = heapgraph.load(heapgraph.snapshot_in_background("background").result())
    assert saved.gpus[0].to_dict() == gpu.to_dict()
latest.save("file")
assert str(heapgraph.load("file").gpus) == str(latest.gpus) == str(gpu) in str(latest)
assert json.loads(json.dumps(latest.to_dict()))["gpus"] == [gpu.to_dict()]

with warnings.catch_warnings(record=True) as warned:
    warnings.simplefilter("always")
    with heapgraph.no_leaks():
        driver.free(driver.allocate(128))
    with heapgraph.no_leaks():
        driver.allocate(128)
(warning,) = warned
assert "added 128.0 MiB on cuda:0" in str(warning.message) and warning.filename == __file__
