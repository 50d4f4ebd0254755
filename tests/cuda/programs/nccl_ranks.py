"""snapshot_all over NCCL, with a rank on each GPU."""

import os

import torch
import torch.distributed as dist

import heapgraph


def work(rank, ranks):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"file://{os.getcwd()}/store", rank=rank, world_size=ranks)
    kept = torch.ones(1 << 22, device="cuda")
    dist.all_reduce(kept)
    if torch.cuda.nccl.version() >= (2, 29, 7):
        backend = dist.group.WORLD._get_backend(kept.device)
        (gpu,) = heapgraph.snapshot().gpus
        assert gpu.parts["NCCL's buffers"] == backend.memory_stats()["total"], gpu
    comparison = heapgraph.distributed.snapshot_all("out")
    if rank == 0:
        processes = comparison.to_dict()["processes"]
        assert [process["error"] for process in processes] == [None] * ranks
        assert processes[0]["bytes_by_device"]["cuda:0"] >= kept.nbytes
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    count = torch.cuda.device_count()
    torch.multiprocessing.spawn(work, (count,), count)
