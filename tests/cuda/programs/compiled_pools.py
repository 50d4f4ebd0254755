"""The pool of torch.compile's CUDA graphs belongs to the compiled function."""

import gc
import sys

import torch
from torch._guards import CompileContext
from torch._inductor import cudagraph_trees

import heapgraph

MIB = 2**20


def wide(batch):
    return (batch * 2).sin().cos() + batch.exp()


def with_compile_id(*arguments, cudagraphify=cudagraph_trees.cudagraphify_impl, **options):
    return cudagraphify(*arguments, compile_id=CompileContext.current_compile_id(), **options)


options = {"mode": "reduce-overhead"}
if sys.argv[1] != "inductor":  # whose kernels need a real GPU
    # This backend records graphs with the same code, once it passes what inductor passes.
    options, cudagraph_trees.cudagraphify_impl = {"backend": "cudagraphs"}, with_compile_id
torch.compile(lambda number: number + 1, backend="eager")(torch.ones(1))
compiled = torch.compile(wide, dynamic=False, **options)
with torch.no_grad():
    for rows in (1000, 2000):
        for _ in range(3):
            result = compiled(torch.ones(rows, 4096, device="cuda"))
gc.collect()
torch.cuda.empty_cache()
snapshot, before = heapgraph.snapshot(), torch.cuda.memory_reserved()
print(snapshot)
parts = snapshot.gpus[0].parts
of_torch = sum(n for name, n in parts.items() if "process" not in name and "context" not in name)
assert of_torch == before and "borrowed" not in str(snapshot), (parts, before)
(row,) = (
    each for each in snapshot.holders() if any(s.type_name == "PrivatePool" for s in each.storages)
)
answer = snapshot.retainers(row)
print(answer)
advice = f"torch.compile records a CUDA graph of {__file__}:{wide.__code__.co_firstlineno} in wide for each shape"
assert advice in str(answer) and advice in str(row)
del result
torch.compiler.reset()
gc.collect()
torch.cuda.empty_cache()
print(row.retained_bytes, before - torch.cuda.memory_reserved())
assert before - torch.cuda.memory_reserved() >= row.retained_bytes["cuda:0"] >= 30 * MIB
