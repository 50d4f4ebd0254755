"""The direct reader agrees with torch's API, and sees what that cannot."""

import ctypes
import gc
import importlib.util
import mmap

import numpy as np
import pytest
from support import names, needs_torch, torch, watch

import heapgraph
from heapgraph.adapters.torch.direct.calibration import CACHE
from heapgraph.adapters.torch.direct.kinds import Sort
from heapgraph.adapters.torch.direct.tables import ObjectColumn, ObjectReader
from heapgraph.capture.plan import Mode
from heapgraph.system.address_map import readable_heap

pytestmark = [needs_torch, pytest.mark.usefixtures("no_garbage")]


@pytest.mark.long
@pytest.mark.slow
def test_it_agrees_with_the_api_on_real_models(program):
    models = ["blocks", "checkpointed", "transformer", "conv_and_lstm", "second_order", "compiled"]
    models += ["gpt2"] * bool(importlib.util.find_spec("transformers"))
    assert program("agreement", "cpu", *models).stdout.count("nodes agree") == len(models)


@pytest.mark.parametrize("in_place", [False, True])
def test_wrong_and_stale_pointers_are_passed_over(in_place):
    """Each word of a copy of a real tensor, and of its node, is made to point to nowhere."""
    loss = torch.ones(3, requires_grad=True).exp()
    heapgraph.snapshot(native=False)
    layout, gone = CACHE.calibration.layout, mmap.mmap(-1, 4096)
    unmapped = ctypes.addressof(ctypes.c_char.from_buffer(gone))
    gone.close()
    with ObjectReader(layout, Mode.IN_PROCESS) as objects:
        objects.add(np.array([loss._cdata]), Sort.TENSOR)
        rows = objects.read().objects
    node = int(rows[:, ObjectColumn.ADDRESS][rows[:, ObjectColumn.SORT] == Sort.NODE][0])
    found, past_heap = [], readable_heap()[1] + 2**24
    for address, sort, words in ((loss._cdata, Sort.TENSOR, 22), (node, Sort.NODE, 58)):
        for at in range(words):
            for wrong in (unmapped, 8, -8, 2**62, address + 4, past_heap):
                copy = np.zeros(256, np.int64)
                ctypes.memmove(copy.ctypes.data, address, 8 * words)
                copy[at] = wrong
                with ObjectReader(layout, Mode.IN_PROCESS, in_place=in_place) as objects:
                    objects.add(np.array([copy.ctypes.data]), sort)
                    found.append(len(objects.read().objects))
                copy[:] = 0  # a later census would find it
    assert min(found) == 0 < max(found) < 1000


@pytest.mark.parametrize("case", ["during_release", "functional_tensor"])
def test_hazard(program, case):
    program("hazards", case)


def test_nothing_is_promised_that_a_running_backward_holds():
    held, promised = [torch.ones(10_000, requires_grad=True).exp()], []
    memory = watch(held[0])

    def look(_):
        snapshot = heapgraph.snapshot(native=False)
        promised.append(snapshot.retainers(held.pop()).freed_bytes.get("cpu", 0))
        gc.collect()
        promised.append(memory.expired())

    middle = held[0].sum()
    middle.register_hook(look)
    edge = torch.autograd.graph.get_gradient_edge(middle * 2)
    del middle
    torch.autograd.backward(edge, torch.ones(()))
    assert promised == [0, False] and memory.expired()


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc's figures")
def test_a_graph_weighs_what_malloc_gave_it_and_grows_in_a_diff():
    class Figures(ctypes.Structure):
        _fields_ = (
            ("before", ctypes.c_size_t * 7),
            ("in_use", ctypes.c_size_t),
            ("after", ctypes.c_size_t * 2),
        )

    ask = ctypes.CDLL(None).mallinfo2
    ask.restype = Figures
    layer, total = torch.nn.Linear(4, 4), [0.0]

    def steps(count):
        for _ in range(count):
            loss = layer(torch.ones(2, 4)).square().mean()
            loss.backward()
            total[0] += loss

    steps(5)
    earlier = heapgraph.snapshot()
    before = ask().in_use
    steps(1000)
    used = ask().in_use - before
    row = heapgraph.snapshot().diff(earlier).grown[0]
    assert names(row.path) == ["total", "[0]", ".grad_fn"]
    assert "(5,000 autograd nodes)" in str(row) and "Store loss.detach()" in str(row)
    assert row.retained_bytes["python"] == pytest.approx(used, rel=0.15)


@pytest.mark.filterwarnings("ignore")
def test_a_tangent_that_only_a_graph_keeps_is_counted():
    from torch.autograd import forward_ad

    with forward_ad.dual_level():
        result = forward_ad.make_dual(torch.ones(1000, requires_grad=True), torch.ones(1000)).exp()
        memory, held = watch(forward_ad.unpack_dual(result).tangent), [result.sum()]
        del result
        gc.collect()
        snapshot = heapgraph.snapshot(native=False)
        paths = [
            names(p)
            for s in snapshot.storages()
            if s.nbytes == 4000
            for p in snapshot.retainers(s).paths
        ]
        assert ["held", "[0]", ".grad_fn", ".next_functions", "forward-mode tangent"] in paths
        assert not memory.expired() and held
