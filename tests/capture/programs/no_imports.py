"""A capture imports nothing, and a profiler sees none of it."""

import sys

import heapgraph

assert not {"torch", "networkx", "rich", "IPython"} & set(sys.modules)
assert not [
    name for name in sys.modules if name.startswith(("heapgraph.analysis", "heapgraph.jobs"))
]
modules = set(sys.modules)
heapgraph.snapshot()
heapgraph.snapshot_in_background("first.heapgraph").result()
assert set(sys.modules) == modules, set(sys.modules) - modules
try:
    import torch

    loss = torch.ones(1, requires_grad=True).sin()
except ImportError:
    pass
modules, events = set(sys.modules), []
sys.setprofile(lambda frame, event, _: event == "call" and events.append(frame.f_code.co_name))
snapshot = heapgraph.snapshot()
sys.setprofile(None)
assert events == ["snapshot"], events
assert set(sys.modules) == modules, set(sys.modules) - modules
