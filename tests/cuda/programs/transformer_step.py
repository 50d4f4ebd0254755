"""On a transformer's step, freed_bytes and the ledger agree with the allocator's own counts."""

import torch

import heapgraph


class Block(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.mix = torch.nn.LayerNorm(width), torch.nn.Linear(width, 3 * width, False)
        self.up = torch.nn.Linear(width, 4 * width, False)
        self.down = torch.nn.Linear(4 * width, width, False)

    def forward(self, x):
        queries, keys, values = self.mix(self.norm(x)).chunk(3, -1)
        x = x + (queries @ keys.T).softmax(-1) @ values
        return x + self.down(torch.nn.functional.gelu(self.up(x)))


def in_use():
    """Without the allocator's rounding. cudaMallocAsync counts only what is allocated."""
    stats = torch.cuda.memory_stats()
    return stats["requested_bytes.all.current"] or stats["allocated_bytes.all.current"]


def forward():
    return model(torch.ones(256, 128, device="cuda")).mean()


model = torch.nn.Sequential(Block(128), Block(128)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
forward().backward()
optimizer.step()
history = [forward() for _ in range(3)]

snapshot = heapgraph.snapshot()
summary, is_native = snapshot.to_dict(), torch.cuda.get_allocator_backend() == "native"
if is_native:
    assert not summary["notes"], summary["notes"]
    parts = dict(summary["allocators"]["cuda:0"])
    assert parts.pop("reserved") == sum(parts.values()) == torch.cuda.memory_reserved()
    assert parts["tensors"] == sum(storage.nbytes for storage in snapshot.storages("cuda"))
    assert parts["tensors"] + parts["unattributed"] == in_use()
    assert summary["blas_workspaces"] == {"cuda:0": parts["unattributed"]}, summary
    assert "cuBLAS workspaces: 2, for 1 stream and 2 threads" in str(snapshot), snapshot
    heapgraph.snapshot()  # which may search for what torch's start has taken from malloc
    assert heapgraph.snapshot().graph.facts.search == "needless"  # a workspace is no evidence
else:
    assert "cudaMallocAsync lists no blocks" in summary["notes"][0], summary["notes"]

saved = heapgraph.load(heapgraph.snapshot_in_background("file").result()).to_dict()
assert [saved[key] == summary[key] for key in ("allocators", "devices")] == [True, True]

promised, before = snapshot.retainers(history[1]).freed_bytes["cuda:0"], in_use()
history[1] = None
torch.cuda.synchronize()
assert promised > 2**20
# The pools of cudaMallocAsync round each allocation up.
assert 0 <= before - in_use() - promised <= (0 if is_native else promised // 100)
