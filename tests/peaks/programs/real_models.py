"""The peak and the modules of real models, against torch's profiler and its MemTracker."""

import gc
import re
import sys
from collections import Counter
from functools import partial

from torch.distributed._tools.mem_tracker import MemTracker, _MemRefType, _ModState
from workloads import build, profiled_peak, tidy_step

import heapgraph

SUB_BLOCK = re.compile(r"\.(h|layers)\.\d+(\.\w+)?")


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


def by_sub_block(sizes):
    """Each module's own bytes, summed for each child of a layer, each layer, and the rest."""
    totals = Counter()
    for name, nbytes in sizes.items():
        for each, sign in ((name, 1), (name.rpartition(".")[0], -1 if name else 0)):
            totals[(SUB_BLOCK.search(each) or [""])[0]] += sign * nbytes
    return totals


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
    if "lstm" in name or "conv" in name:
        assert all(abs(inferred[each] - nbytes) < 100 for each, nbytes in recorded.items())
        return
    guess, truth = by_sub_block(inferred), by_sub_block(recorded)
    excess = {block: guess[block] - truth[block] for block in {*guess, *truth} - {""}}
    wrong = {block: nbytes for block, nbytes in excess.items() if abs(nbytes) >= 100}  # scalars
    # The rotary tables are made outside the layers. Each attention saves them, and any may get them.
    assert all(block.endswith(".self_attn") and wrong[block] > 0 for block in wrong), (name, wrong)
    assert sum(wrong.values()) in (0, recorded.get(".model.rotary_emb")), (name, wrong)
    assert truth.total() > truth[""], name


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
