"""Neither the assertion, nor a diagnosis, nor a timeline gives an all-clear while the GPU fills."""

import itertools
import os
import time
import warnings

import driver
import torch
from driver import MIB

import heapgraph

weight, taken = torch.ones(256, 256, device="cuda"), []


def healthy():
    driver.free(driver.allocate(4))
    return weight @ weight


def leak():
    taken.append(driver.allocate(2).value)


def failure(step, **options):
    try:
        heapgraph.assert_no_leak(step, **options)
    except heapgraph.LeakError as error:
        return str(error)
    return ""


def series(step):
    snapshots = []
    for _ in range(5):
        for _ in range(5):
            step()
        snapshots.append(heapgraph.snapshot(native=False))
    return snapshots


def give_back():
    while taken:
        driver.free(driver.ctypes.c_uint64(taken.pop()))


assert not failure(healthy, num_iters=10) and heapgraph.diagnose(healthy).verdict == "healthy"
tells_apart = heapgraph.snapshot().gpus[0].process is not None
print(message := failure(leak, num_iters=10))
assert "+2.0 MiB  on cuda:0, in" in message
assert "GPU memory grew by 20.0 MiB outside tensors" in message or not tells_apart
assert "grew in each of 3 rounds" in failure(lambda: driver.allocate(2), num_iters=2)
give_back()

torch.empty(300 * MIB, dtype=torch.uint8, device="cuda")
snapshots = series(leak)
diagnosis, timeline = heapgraph.diagnose(snapshots), heapgraph.timeline(snapshots)
print(diagnosis, timeline, sep="\n\n")
assert "cuda:0 is full within" in str(timeline) and diagnosis.verdict != "healthy"
if tells_apart:
    (problem,) = diagnosis.problems
    assert (problem.device, problem.nbytes, problem.holder) == ("cuda:0", 40 * MIB, None)
    room = driver.memory().free  # a library cannot use torch's cache
    assert abs(problem.to_dict()["seconds_left"] - room / problem.bytes_per_second) <= 1
    assert [trend.name for trend in timeline.growing] == [driver.REST]
    snapshots[-1].to_html("report.html", earlier=snapshots[0])
    give_back()
    (problem,) = heapgraph.diagnose(lambda: (leak(), time.sleep(0.1))).problems
    assert problem.bytes_per_call == 2 * MIB and "from the driver itself" in problem.advice
give_back()

# A batch whose size varies does not account for blocks that are never freed.
torch.cuda.empty_cache()
blocks, snapshots = [], []
for size in (100, 20, 160, 40, 60, 180):
    batch = torch.empty(size * MIB, dtype=torch.uint8, device="cuda")
    blocks.append(torch.cuda.caching_allocator_alloc(30 * MIB))
    snapshots.append(heapgraph.snapshot(native=False))
assert "in other blocks of torch's" in str(found := heapgraph.diagnose(snapshots)), found
for block in blocks:
    torch.cuda.caching_allocator_delete(block)
del batch

side, sizes = torch.cuda.Stream(), itertools.cycle([24, 48, 36])


def prefetch():
    torch.empty(next(sizes) * MIB, dtype=torch.uint8, device="cuda").record_stream(side)


assert not (message := failure(prefetch, num_iters=10)), message
torch.cuda.empty_cache()

kept = []
(problem,) = heapgraph.diagnose(
    series(lambda: kept.append(torch.empty(MIB, device="cuda")))
).problems
assert "At this rate the GPU is full in" in str(problem) and "kept[*]" in str(problem), problem
kept.clear()

with driver.neighbour(4) as other:

    def other_grows():
        other.stdin.write(b"\n")
        other.stdout.readline()

    print(diagnosis := heapgraph.diagnose(series(other_grows)))
    assert diagnosis.verdict == "undecided" and "cuda:0 is filling at" in str(diagnosis)
    assert not tells_apart or not failure(other_grows, num_iters=5)

if driver.IS_STANDIN:
    os.environ["STANDIN_NVML"] = "no-bytes"
    print(diagnosis := heapgraph.diagnose(series(leak)))
    assert diagnosis.verdict == "undecided" and "The driver does not say which" in str(diagnosis)
    assert "does not say whether" in failure(leak, num_iters=10)
    give_back()
    os.environ["STANDIN_NVML"] = "no-driver"
    with warnings.catch_warnings(record=True) as caught:
        assert not failure(lambda: driver.allocate(2), num_iters=2)
    assert any("driver gave no figures" in str(each.message) for each in caught), caught
    for diagnosis in (heapgraph.diagnose(series(leak)), heapgraph.diagnose(healthy)):
        assert diagnosis.verdict == "undecided" and "driver gave no figures" in str(diagnosis)
