"""JAX's pool on a GPU is read from a backend that the program has started, and none is started."""

import types

import jax
from jax._src import xla_bridge

import heapgraph

earlier = heapgraph.snapshot()
assert not xla_bridge._backends
jax.numpy.ones(3)
assert heapgraph.snapshot().diff(earlier).gpu_bytes_by_part == {}

stats = {"bytes_in_use": 0, "pool_bytes": 2**30, "bytes_limit": 2**31}
gpu = types.SimpleNamespace(platform="gpu", local_hardware_id=1, memory_stats=lambda: stats)
xla_bridge._backends["cuda"] = types.SimpleNamespace(local_devices=lambda: [gpu])
change = heapgraph.snapshot().diff(earlier)
del xla_bridge._backends["cuda"]
assert change.gpu_bytes_by_part == {"cuda:1": {"JAX's pool": 2**30}}, change
