"""A private pool belongs to what keeps it, and dropping that frees what is promised."""

import gc

import torch

import heapgraph

MIB = 2**20
graphs, outputs, pools = {}, {}, {}
weight = torch.ones(4096, 4096, device="cuda")


def capture(rows, keep=False, multiply=False, **options):
    batch, graph = torch.ones(rows, 4096, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        result = (batch @ weight if multiply else batch * 2).sin()
        result = result.sum(0)
    graphs[rows] = graph
    if keep:
        outputs[rows] = result


def check_promise(target, drop):
    gc.collect()
    torch.cuda.empty_cache()
    snapshot, before = heapgraph.snapshot(), torch.cuda.memory_reserved()
    answer = snapshot.retainers(*(target(snapshot) if callable(target) else [target]))
    print(answer, end="\n\n")
    del target
    drop()
    gc.collect()
    torch.cuda.empty_cache()
    freed, promised = before - torch.cuda.memory_reserved(), answer.freed_bytes.get("cuda:0", 0)
    assert 0 <= freed - promised <= 2 * MIB, (promised / MIB, freed / MIB)
    return promised, answer


def row_of(name):
    return lambda snapshot: [each for each in snapshot.holders() if name in str(each)][:1]


earlier = heapgraph.snapshot()
for rows in range(2000, 2004):
    capture(rows)
later = heapgraph.snapshot()
print(later, later.diff(earlier), sep="\n\n")
assert "graphs[*]" in str(later.holders()[0]) and "graphs[*]" in str(later.diff(earlier).grown[0])
assert later.gpus[0].parts["torch's private pools"] == later.holders()[0].retained_bytes["cuda:0"]
assert later.gpus[0].parts["tensors and arrays"] == weight.nbytes
promised, answer = check_promise(graphs[2000], lambda: graphs.pop(2000))
assert promised >= 62 * MIB and "the next empty_cache() returns" in str(answer)
promised, answer = check_promise(row_of("graphs"), graphs.clear)
assert promised >= 186 * MIB and "Capture with pool=" in str(answer)
assert answer.cut[0].stored_at[0].endswith("graph_pools.py:19 in capture"), answer

# An output keeps its own segment, and no other.
capture(2000, keep=True)
assert "graphs[2000]" in str(heapgraph.snapshot().holders()[0])
check_promise(graphs, graphs.clear)
outputs.clear()
capture(2000, keep=True)
check_promise(lambda _: [graphs, outputs], lambda: (graphs.clear(), outputs.clear()))

# A pool that graphs share goes with the last of them.
handle = torch.cuda.graph_pool_handle()
capture(2000, pool=handle)
capture(1000, pool=handle)
assert check_promise(graphs[2000], lambda: graphs.pop(2000))[0] == 0
assert check_promise(graphs, graphs.clear)[0] >= 62 * MIB

# Whether C++ keeps a pool that Python does not is not known, which a note says.
capture(2000)
graphs.clear()
assert "no CUDAGraph or MemPool in Python keeps" in str(snapshot := heapgraph.snapshot())
assert snapshot.gpus[0].parts["torch's cache"] >= 62 * MIB

# cuBLAS takes its workspace from the pool of the graph that first needs it.
capture(2000, multiply=True)
capture(1000, multiply=True)
check_promise(graphs[1000], lambda: graphs.pop(1000))
check_promise(graphs, graphs.clear)
capture(2000, multiply=True)
check_promise(graphs, graphs.clear)

pools["scratch"] = torch.cuda.MemPool()
with torch.cuda.use_mem_pool(pools["scratch"]):
    torch.empty(100 * MIB, dtype=torch.uint8, device="cuda")
promised, answer = check_promise(row_of("pools"), pools.clear)
assert promised == 100 * MIB and "A MemPool keeps" in str(answer)

try:
    with heapgraph.no_leaks():
        capture(500)
except heapgraph.LeakError as error:
    assert "Each CUDAGraph keeps a private pool" in str(error), error
else:
    raise AssertionError("a new pool has passed")
