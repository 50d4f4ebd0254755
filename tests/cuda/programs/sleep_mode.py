"""Tensors whose memory is unmapped are not counted, or a note says that this cannot be known."""

import ctypes
import os
import subprocess
import sys
import types
from pathlib import Path

import driver
import torch
from driver import MIB

import heapgraph

source, library = Path(__file__).with_name("sleeping_allocator.c"), os.path.abspath("sleeping.so")
subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
ctypes.CDLL("libcuda.so.1", os.RTLD_GLOBAL)
allocator = torch.cuda.memory.CUDAPluggableAllocator(library, "allocate", "release")
pool = torch.cuda.MemPool(allocator.allocator())
with torch.cuda.use_mem_pool(pool):
    weights, cache = (torch.empty(n * MIB, dtype=torch.uint8, device="cuda") for n in (100, 800))
awake = heapgraph.snapshot()
assert driver.checked(awake).parts["tensors and arrays"] == 900 * MIB

ctypes.CDLL(library).put_to_sleep(ctypes.c_uint64(cache.data_ptr()))
unknown = heapgraph.snapshot()
print(unknown)
assert sum(unknown.gpus[0].parts.values()) == driver.memory().used
assert "can unmap a private pool's memory" in str(unknown.retainers(cache))
assert "more on cuda:0 than the driver does" in str(unknown) or not driver.IS_STANDIN

# What heapgraph reads of vLLM's allocator.
records = {t.data_ptr(): types.SimpleNamespace(is_asleep=t is cache) for t in (weights, cache)}
module = sys.modules["vllm.device_allocator.cumem"] = types.ModuleType("cumem")
instance = types.SimpleNamespace(pointer_to_data=records)
module.CuMemAllocator = type("CuMemAllocator", (), {"instance": instance})
asleep = heapgraph.snapshot()
answer = asleep.retainers(cache)
print(asleep, answer, sep="\n\n")
assert driver.checked(asleep).parts["tensors and arrays"] == 100 * MIB
assert asleep.diff(awake).gpu_bytes_by_part == {"cuda:0": {"tensors and arrays": -800 * MIB}}
assert "800.0 MiB of tensors are asleep" in str(answer) and "cuda:0" not in answer.freed_bytes
assert "can unmap" not in str(asleep)
parts = asleep.to_dict()["allocators"]["cuda:0"]
assert parts.pop("reserved") == sum(parts.values()) == torch.cuda.memory_reserved()
sys.stdout.flush()
os._exit(0)  # torch would free into the allocator after that is gone
