"""The peak and the modules of real models, against torch's profiler and its MemTracker."""

import gc
import re
import sys
from functools import partial

from torch.distributed._tools.mem_tracker import MemTracker, _MemRefType, _ModState
from workloads import build, profiled_peak, tidy_step

import heapgraph

SUB_BLOCK = re.compile(r"\.(h|layers)\.\d+(\.\w+)?")
MAIN_PART = re.compile(r"\.(h|layers)\.\d+(\.(attn|self_attn|mlp))?$")


def check_peak(name):
    found = heapgraph.peak(tidy_step(name))
    measured = profiled_peak(partial(tidy_step, name))
    assert abs(found.nbytes - measured) <= 0.02 * measured, (name, measured, str(found))
    assert sum(found.to_dict()["parts"].values()) == found.nbytes, found
    assert not found.idle and not found.to_dict()["notes"] and found.phase == "backward", found


def activations():
    """By each module's name in its model, which is the only one."""
    model, *modules = heapgraph.snapshot().by_module()
    sizes = {
        m.name.removeprefix(model.name): m.bytes_by_role.get("activations", 0) for m in modules
    }
    return sizes | {"": model.bytes_by_role["activations"]}, model.inferred


def tracked(model, forward):
    """What MemTracker sees each module add, while the forward pass runs."""
    with (tracker := MemTracker()):
        tracker.track_external(model)
        forward()
    added = {}
    for name, module in model.named_modules(prefix="x"):
        if stats := tracker.memory_tracking.get(module):
            before, after = (
                sum(sizes[_MemRefType.ACT] for sizes in stats.snapshots[state][-1].values())
                for state in (_ModState.PRE_FW, _ModState.POST_FW)
            )
            added[name[1:]] = after - before
    return added


def check_modules(name):
    _, forward = build(name)
    loss = forward()
    inferred, is_inferred = activations()
    del loss
    with heapgraph.record_allocations():
        loss = forward()  # noqa: F841
    recorded, is_guess = activations()
    assert is_inferred and not is_guess
    scalars = 100  # bytes
    excess = {
        each: n - recorded[each] for each, n in inferred.items() if n > recorded[each] + scalars
    }
    assert not excess, (name, excess)
    if "conv" in name:
        assert all(recorded[each] - n < scalars for each, n in inferred.items())
    elif "lstm" in name:  # but for its initial state, which Python makes without a graph
        assert inferred[".lstm"] > 0.99 * recorded[".lstm"]
    elif "checkpointed" not in name:  # a block's last sum may as well be its caller's
        blocks = [each for each in recorded if MAIN_PART.search(each)]
        assert len(blocks) == 9 and all(inferred[each] > 0.9 * recorded[each] for each in blocks), (
            name
        )


def check_against_tracker(name):
    """MemTracker also counts a result that is alive on return, and that nothing goes on to save."""
    if name not in ("gpt2", "llama"):
        return
    model, forward = build(name)
    with heapgraph.record_allocations():
        loss = forward()  # noqa: F841
    recorded, _ = activations()
    result_bytes, theirs = 4 * 64 * 128 * 4, tracked(model, forward)
    blocks = [each for each in theirs if SUB_BLOCK.fullmatch(each, each.find(".", 1))]
    assert len(blocks) >= 15, blocks
    for each in blocks:
        assert theirs[each] - recorded[each] in (0, result_bytes), (
            each,
            theirs[each],
            recorded[each],
        )


for check in (
    check_peak,
    check_modules,
    check_against_tracker,
):  # the last leaves its models behind
    for name in sys.argv[1:]:
        gc.collect()
        check(name)
