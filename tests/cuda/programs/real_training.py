"""Llama with AdamW, autocast and fused attention: answers against the allocator's own counts."""

import gc
import sys
from pathlib import Path

import torch

import heapgraph

sys.path.insert(0, str(Path(__file__).parents[2] / "peaks" / "programs"))
from workloads import build


def in_use():
    """Without the allocator's rounding. cudaMallocAsync counts only what is allocated."""
    stats = torch.cuda.memory_stats()
    return stats["requested_bytes.all.current"] or stats["allocated_bytes.all.current"]


model, forward = build("llama-autocast", "cuda", rows=64)
optimizer, history = torch.optim.AdamW(model.parameters(), fused=True), []
for _ in range(3):
    forward().backward()
    optimizer.step()
    optimizer.zero_grad()
    history.append(forward())
gc.collect()

snapshot, is_native = heapgraph.snapshot(), torch.cuda.get_allocator_backend() == "native"
print(snapshot)
if is_native:
    summary = snapshot.to_dict()
    parts = dict(summary["allocators"]["cuda:0"])
    assert parts.pop("reserved") == sum(parts.values()) == torch.cuda.memory_reserved()
    assert parts["tensors"] + parts["unattributed"] == in_use()
    assert summary["blas_workspaces"] == {"cuda:0": parts["unattributed"]}, summary

answer, before = snapshot.retainers(snapshot.holders("cuda")[0]), in_use()
print(answer)
assert "history" in str(answer) and "loss.detach()" in str(answer)
history.clear()
torch.cuda.synchronize()
promised, freed = answer.freed_bytes["cuda:0"], before - in_use()
print(f"promised {promised:,}, freed {freed:,}")
assert 0 <= freed - promised <= (0 if is_native else promised // 100)
