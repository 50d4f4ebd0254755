"""assert_no_leak and no_leaks."""

import collections
import ctypes
import gc
import importlib.util
import mmap
import pickle
import random
import re
import sys

import numpy as np
import pytest
from support import Box, collector_off, needs_torch, run_python, torch

from heapgraph import LeakError, assert_no_leak, no_leaks

pytestmark = pytest.mark.usefixtures("no_garbage")
KEPT = []


@pytest.fixture(autouse=True)
def _forget():
    yield
    KEPT.clear()


class Record:
    pass


class Trainer:
    def __init__(self):
        nn = torch.nn
        self.model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1))
        self.optimizer = torch.optim.Adam(self.model.parameters())

    def step(self):
        self.optimizer.zero_grad()
        loss = self.model(torch.randn(4, 8)).square().mean()
        loss.backward()
        self.optimizer.step()
        return loss


def failure(f, *arguments, **options):
    with pytest.raises(LeakError) as caught:
        assert_no_leak(f, *arguments, **options)
    return str(caught.value)


@needs_torch
@pytest.mark.long
def test_four_bytes_a_call_in_a_closure_that_nobody_else_holds():
    def leaky():
        kept = []
        return lambda: kept.append(torch.zeros(1))

    with pytest.raises(LeakError) as caught:
        assert_no_leak(leaky(), 20)
    message = str(caught.value)
    assert message.startswith("Memory grew in each of 3 rounds of 20 calls.")
    assert re.search(r"\+4 B +on cpu +\(\+80 B\)\n +\+1 +Tensor +\(\+20\)", message)
    assert re.search(r"kept \(closure\) +list.*\n +\[\*\] +Tensor float32\[1\] +<- drop", message)
    assert len(caught.value.snapshot.storages()) >= 70
    assert str(pickle.loads(pickle.dumps(caught.value))) == message


@needs_torch
@pytest.mark.long
def test_a_tensor_that_grows_in_one_variable():
    box = Box(seen=torch.zeros(0))
    message = failure(lambda: setattr(box, "seen", torch.cat([box.seen, torch.ones(1)])), 10)
    assert "+4 B per call on cpu" in message and ".seen" in message


@pytest.mark.long
def test_plain_objects_now_and_then():
    calls = iter(range(10**6))
    message = failure(lambda: next(calls) % 10 or KEPT.append(Record()), 50)
    assert re.search(r"\+0.1 +Record +\(\+5\)", message)
    assert re.search(r"\.KEPT +list.*\n +\[\*\] +Record +<- drop these", message)


@pytest.mark.long
def test_a_reference_count_that_native_code_forgot():
    message = failure(lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object([])), 10)
    assert re.search(r"\+1 +list", message) and "native" in message


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.long
def test_resident_memory_that_no_object_accounts_for():
    with mmap.mmap(-1, 64 << 20) as pages:
        chunk = b"x" * (1 << 20)
        assert_no_leak(lambda: pages.write(chunk), 10, increase_threshold_absolute_mb=20)
        message = failure(lambda: pages.write(chunk), 10, 5)
    assert re.match(r"Resident memory grew by (9|10|11)\.\d MiB in 10 calls", message)


@pytest.mark.long
def test_caches_windows_and_garbage_pass():
    calls, window, cache = iter(range(10**6)), collections.deque(maxlen=35), {}

    def f():
        window.append(Record())
        if next(calls) == 15:
            cache["late"] = np.zeros(1000)
        cycle = Box(array=np.zeros(10))
        cycle.me = cycle

    assert_no_leak(f, 20)


@pytest.mark.long
def test_a_size_that_rises_by_chance_passes():
    sizes, box = iter([1, 1, 2, 5, 6, 9, 3]), Box()
    assert_no_leak(lambda: setattr(box, "batch", np.zeros(next(sizes))), 1)


def test_an_error_of_the_function_comes_through():
    with pytest.raises(ZeroDivisionError):
        assert_no_leak(lambda: 1 / 0)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: assert_no_leak(None), "f must be a function"),
        (lambda: assert_no_leak(list, 0), "num_iters must be at least 1"),
        (lambda: assert_no_leak(list, 2.5), "num_iters must be an integer"),
        (lambda: assert_no_leak(list, 1, float("nan")), "must be 0 or more"),
        (lambda: no_leaks(device=0), "device must be"),
        (lambda: no_leaks(allow={}), "allow takes a list"),
    ],
)
def test_bad_arguments(call, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        call()


@needs_torch
@pytest.mark.dynamo
def test_a_first_training_step_passes_and_a_stored_loss_does_not():
    trainer = Trainer()
    with no_leaks():
        loss = trainer.step()
        output = trainer.model(torch.randn(4, 8))
    assert (lambda: output)() is not None  # which makes it a closure variable
    with pytest.raises(LeakError) as caught, no_leaks():
        for _ in range(3):
            loss = trainer.model(torch.randn(4, 8)).sum()
            KEPT.append(loss)
    message = str(caught.value)
    assert re.search(r"3 times\n +\.KEPT +list, 3 items\n +\[\*\] .*<- drop these", message)
    assert "loss.detach()" in message


@needs_torch
def test_a_new_storage_at_an_old_address_is_new_and_a_view_is_not():
    box = Box(last=torch.zeros(1 << 16))
    with no_leaks():
        KEPT.append(box.last[:5])
    KEPT.clear()
    with pytest.raises(LeakError, match=r"1 storage made .* 256.0 KiB on cpu"), no_leaks():
        box.last = None
        box.other = torch.zeros(1 << 16)


@needs_torch
def test_only_the_enclosing_frame_and_only_its_tensors_are_excused():
    def inner(outers):
        with no_leaks():
            outers.append(torch.zeros(1))

    with pytest.raises(LeakError, match="outers"):
        inner([])


@needs_torch
@pytest.mark.long
def test_allow_excuses_what_only_that_holder_keeps():
    box = Box(cache={})
    for holder in (lambda: box, lambda: box.cache, lambda: "cache", lambda: "box.cache"):
        with no_leaks(allow=[holder()]):
            box.cache[random.random()] = torch.zeros(1)
    with pytest.raises(LeakError, match="KEPT"), no_leaks(allow=[box, "other.KEPT", failure]):
        box.cache["both"] = torch.zeros(1)
        KEPT.append(box.cache["both"])
    with no_leaks(device="cuda"):
        KEPT.append(torch.zeros(1))


@needs_torch
def test_garbage_passes_and_a_cycle_through_cpp_does_not():
    with no_leaks():
        box = Box(tensor=torch.zeros(4))
        box.me = box
        del box

    def lose():
        base = torch.zeros(4)
        base.own_view = base[:2]

    with pytest.raises(LeakError, match="uncollectable cycle"), no_leaks():
        lose()
    for thing in [x for x in gc.get_objects() if type(x) is torch.Tensor]:
        vars(thing).pop("own_view", None)


def test_an_error_in_the_block_comes_through():
    with pytest.raises(KeyError), no_leaks():
        KEPT.append(np.zeros(4))
        raise KeyError


@needs_torch
@pytest.mark.slow
@pytest.mark.long
def test_fifty_clean_training_steps_raise_no_alarm(program):
    """In a fresh process and at module level, so that torch's lazy imports happen inside."""
    program(
        "clean_training",
        timeout=600,
    )


def test_state_that_a_step_replaces_is_no_leak_unless_it_grows_or_the_old_stays():
    run_python("""
        import heapgraph, numpy as np, pytest, types
        job = types.SimpleNamespace(now=np.ones(100), before=np.ones(100), history=[])
        with heapgraph.no_leaks():
            job.now = job.now + 1
        with heapgraph.no_leaks():
            job.before, job.now = job.now, job.now + 1
        with pytest.raises(heapgraph.LeakError), heapgraph.no_leaks():
            job.history.append(job.now)
            job.now = job.now + 1
        with pytest.raises(heapgraph.LeakError, match="8 B more than"), heapgraph.no_leaks():
            job.now = np.append(job.now, 1.0)
        with heapgraph.no_leaks(min_bytes=9):
            job.now = np.append(job.now, 1.0)
        with pytest.raises(heapgraph.LeakError), heapgraph.no_leaks(min_bytes=8):
            job.history.append(np.ones(1))
    """)


@pytest.mark.parametrize(("wrong", "error"), [(-1, ValueError), ("1MB", TypeError)])
def test_min_bytes_is_checked_at_once(wrong, error):
    with pytest.raises(error, match="min_bytes must be"):
        no_leaks(min_bytes=wrong)


@needs_torch
@pytest.mark.slow
def test_torchs_cache_of_shared_storages_is_no_leak():
    run_python("""
        import heapgraph, torch
        rows = torch.ones(16, 16)
        loader = torch.utils.data.DataLoader(rows, 8, num_workers=1, persistent_workers=True,
                                             multiprocessing_context="fork")
        heapgraph.assert_no_leak(lambda: list(loader), num_iters=3)
    """)


def test_what_pytest_records_is_no_leak(tmp_path):
    (tmp_path / "test_logs.py").write_text(
        "import logging, warnings, numpy, pytest\n"
        "@pytest.mark.no_leaks\n@pytest.mark.assert_no_leak(5)\ndef test_logs():\n"
        "    logging.getLogger('app').warning('loss %s', numpy.ones(3))\n"
        "    warnings.warn('again', DeprecationWarning)\n"
    )
    run_python("import pytest; raise SystemExit(pytest.main(['-q']))", cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.long
def test_trainers_steps_are_no_leak(program):
    if not all(map(importlib.util.find_spec, ("lightning", "transformers", "accelerate"))):
        pytest.skip("needs lightning, transformers and accelerate")
    program("clean_workloads")


def test_a_log_of_numbers_is_no_leak():
    assert_no_leak(lambda: KEPT.append({"loss": random.random(), "step": 1000 + len(KEPT)}))
    with pytest.raises(LeakError, match="float"):
        assert_no_leak(lambda: KEPT.append([random.random() for _ in range(100)]))
    with pytest.raises(LeakError, match="Record"):
        assert_no_leak(lambda: KEPT.extend([random.random(), Record()]))


def test_a_storage_that_a_finalizer_of_the_blocks_garbage_keeps_is_a_leak():
    pool = []

    class Returning:
        def __del__(self):
            pool.append(np.ones(1009))

    with collector_off(), pytest.raises(LeakError), no_leaks():
        thing = Returning()
        thing.itself = thing
        del thing
