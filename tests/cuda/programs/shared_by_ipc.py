"""A tensor that was sent waits for its consumer, and in the consumer it is not counted."""

import driver
import torch
import torch.multiprocessing as mp
from driver import MIB

import heapgraph

WAITS = "sent by CUDA IPC"


def consume(pipe):
    received = [pipe.recv(), pipe.recv()]
    snapshot = heapgraph.snapshot()
    answer = snapshot.retainers(received[0])
    parts = driver.checked(snapshot).parts
    snapshot.to_html("consumer.html")
    pipe.send((str(snapshot), str(answer), answer.freed_bytes, parts))
    pipe.recv()
    received.clear()
    pipe.send("dropped")
    pipe.recv()


def on_gpu(snapshot):
    return driver.checked(snapshot).parts.get("tensors and arrays", 0)


if __name__ == "__main__":
    ours, theirs = mp.Pipe()
    consumer = mp.get_context("spawn").Process(target=consume, args=(theirs,), daemon=True)
    consumer.start()
    sent = [torch.empty(n * MIB, dtype=torch.uint8, device="cuda") for n in (32, 64)]
    for at in range(2):
        ours.send(sent[at])
    overview, answer, freed, parts = ours.recv()
    print(overview, answer, sep="\n\n")
    assert "96.0 MiB of tensors came by CUDA IPC" in overview and "came by CUDA IPC" in answer
    assert WAITS not in answer and " 0 B" not in overview
    assert "cuda:0" not in freed and "tensors and arrays" not in parts

    answer = heapgraph.snapshot().retainers(sent[1])
    print(answer)
    assert WAITS in str(answer) and "cuda:0" not in answer.freed_bytes
    del sent[1]
    assert torch.cuda.memory_allocated() == 96 * MIB
    snapshot = heapgraph.snapshot()
    answer = snapshot.retainers(snapshot.holders()[0])
    print(snapshot, answer, sep="\n\n")
    assert on_gpu(snapshot) == 96 * MIB and WAITS in str(answer) and "ipc_collect()" in str(answer)

    ours.send("drop them")
    ours.recv()
    torch.cuda.ipc_collect()
    snapshot = heapgraph.snapshot()
    answer = snapshot.retainers(sent[0])
    assert on_gpu(snapshot) == torch.cuda.memory_allocated() == 32 * MIB
    assert WAITS not in str(answer) and answer.freed_bytes["cuda:0"] == 32 * MIB
    sent.clear()
    assert torch.cuda.memory_allocated() == 0
    ours.send("end")
    consumer.join()
