"""The cycle watcher, against what the collector really frees."""

import gc
import logging
import re
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
from support import Box, collector_off, needs_torch, run_python, torch, watch

import heapgraph
from heapgraph.watch import collection

pytestmark = [needs_torch, pytest.mark.usefixtures("no_garbage")]


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    removers = []

    def start(function=heapgraph.warn_tensor_cycles, *arguments, **options):
        removers.append(function(*arguments, **options))
        gc.collect()
        return removers[-1]

    yield start
    for remove in removers:
        remove()


@pytest.fixture
def snapshots(monkeypatch):
    """Grows by one for each snapshot that the watcher takes."""
    taken = []
    monkeypatch.setattr(
        collection, "snapshot", lambda **options: taken.append(1) or heapgraph.snapshot(**options)
    )
    return taken


def lose(payload, name="me"):
    box = Box(payload=payload)
    setattr(box, name, box)


def lose_tensor(elements=256, name="me"):
    tensor = torch.zeros(elements)
    lose(tensor, name)
    return watch(tensor)


def warnings(caplog):
    return [r.getMessage() for r in caplog.records if r.levelno >= logging.WARNING]


def test_the_warning_names_the_loop_the_bytes_the_stack_and_a_picture(start, caplog):
    start()
    with collector_off():
        with heapgraph.record_allocations():
            memory = lose_tensor()
        gc.collect()
    (message,) = warnings(caplog)
    assert "A garbage cycle through Box holds 1.0 KiB on cpu" in message
    assert re.search(r"\.me +back to Box +<- drop this", message)
    assert re.search(r"test_watchers.py:\d+ in lose_tensor", message)
    assert "<html" in Path(message.rpartition("Picture: ")[2]).read_text()
    assert memory.expired()


def test_a_callback_gets_the_page_and_removal_ends_it(start, caplog):
    pages, callbacks = [], list(gc.callbacks)
    remove = start(heapgraph.observe_tensor_cycles, pages.append)
    lose_tensor(name="first_loop")
    gc.collect()
    remove()
    remove()
    lose_tensor(name="second_loop")
    gc.collect()
    assert len(pages) == 1 and "first_loop" in pages[0]
    assert gc.callbacks == callbacks and not warnings(caplog)


def test_a_recurring_cycle_is_reported_once_and_counted_without_snapshots(start, caplog, snapshots):
    watcher = start()
    with collector_off():
        for _ in range(20):
            memories = [lose_tensor(), lose_tensor()]
            gc.collect(0)
            assert all(memory.expired() for memory in memories)
        assert len(warnings(caplog)) == len(snapshots) == 1
        lose_tensor(name="myself")
        gc.collect(0)
    assert len(warnings(caplog)) == 2
    assert watcher.counts == {"Box.me": 40, "Box.myself": 1}


def test_a_class_made_anew_at_each_step_is_one_cycle(start, snapshots):
    def step():
        class Local:
            weights = torch.zeros(4)

    watcher = start()
    with collector_off():
        for _ in range(5):
            step()
            gc.collect(0)
    assert list(watcher.counts.values()) == [5] and len(snapshots) == 1


def test_collections_that_free_no_tensor_memory_take_no_snapshot(start, caplog, snapshots):
    start()
    alive = torch.zeros(8)
    with collector_off():
        for generation in (0, 1, 2):
            lose([1, 2, 3])
            lose(alive)
            lose(alive.detach())
            lose(np.zeros(100))
            lose(torch.empty(100, device="meta"))
            assert gc.collect(generation) >= 5
    assert not snapshots and not warnings(caplog)


def test_a_young_cycle_can_free_an_old_tensor(start, caplog):
    start()
    with collector_off():
        holder = [{"nested": [torch.zeros(256)]}]
        memory = watch(holder[0]["nested"][0])
        gc.collect()
        lose(holder.pop())
        gc.collect(0)
        assert memory.expired()
    assert "1.0 KiB" in warnings(caplog)[0]


def test_old_garbage_waits_for_the_collection_that_frees_it(start):
    watcher = start()
    with collector_off():
        old = Box(payload=torch.zeros(4))
        old.elder = old
        memory = watch(old.payload)
        gc.collect()
        del old
        lose_tensor()
        gc.collect(0)
        assert watcher.counts == {"Box.me": 1} and not memory.expired()
        gc.collect()
        assert watcher.counts == {"Box.me": 1, "Box.elder": 1} and memory.expired()


def saved_in_a_graph():
    return (torch.ones(1024, requires_grad=True) + 1).sin().sum().grad_fn


def in_an_object_array():
    array = np.empty(1, object)
    array[0] = Box(tensor=torch.zeros(1024))
    return array


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(saved_in_a_graph, marks=needs_torch),
        pytest.param(lambda: torch.zeros(1024)[:1], marks=needs_torch),
        lambda: torch.zeros(1024).numpy(),
        lambda: torch.zeros(1024).untyped_storage(),
        lambda: torch.ones(1024).to_sparse(),
        in_an_object_array,
    ],
)
def test_memory_that_the_collector_cannot_see(start, caplog, make):
    start(min_bytes=4096)
    with collector_off():
        lose(make())
        gc.collect(0)
    (message,) = warnings(caplog)
    assert "KiB on cpu" in message


def test_device_and_min_bytes(start):
    small, large, cuda = start(), start(min_bytes=2000), start(device="cuda")
    with collector_off():
        for elements in (400, 400, 400, 500):
            lose_tensor(elements)
            lose_tensor(elements // 2)
            gc.collect(0)
            assert bool(large.counts) == (elements == 500)
    assert small.counts == {"Box.me": 8} and not cuda.counts


def test_automatic_collections_in_another_thread(start, caplog):
    def work():
        memory, kept = lose_tensor(), []
        while not memory.expired() and len(kept) < 3_000_000:
            kept.append([])

    start()
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert len(warnings(caplog)) == 1


def test_the_users_flags_and_saved_garbage_are_theirs(start, caplog):
    start()
    with collector_off():
        gc.garbage.append("mine")
        gc.set_debug(gc.DEBUG_SAVEALL)
        try:
            lose_tensor()
            gc.collect(0)
            assert gc.get_debug() == gc.DEBUG_SAVEALL
            assert gc.garbage[0] == "mine" and Box in map(type, gc.garbage)
        finally:
            gc.set_debug(0)
            gc.garbage.clear()
        assert len(warnings(caplog)) == 1 and not gc.isenabled()


@pytest.mark.parametrize("kind", [ValueError, SystemExit])
def test_a_failing_callback_is_logged_and_keeps_nothing(start, caplog, kind):
    def fail(_):
        raise kind("broken callback")

    start(heapgraph.observe_tensor_cycles, fail)
    start(heapgraph.observe_garbage, fail)
    memory = lose_tensor()
    gc.collect()
    assert memory.expired()
    assert ["broken callback" in message for message in warnings(caplog)] == [True, True]


def test_the_warning_survives_an_unwritable_directory(start, caplog, monkeypatch, tmp_path):
    start()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    lose_tensor()
    gc.collect()
    (message,) = warnings(caplog)
    assert "1.0 KiB" in message and "The picture could not be saved" in message


@pytest.mark.dynamo
def test_a_training_loop_raises_no_alarm(start, caplog, snapshots):
    model = torch.nn.Linear(8, 8)
    optimizer = torch.optim.Adam(model.parameters())
    start()
    caplog.clear()
    snapshots.clear()
    for step in range(50):
        optimizer.zero_grad()
        model(torch.randn(4, 8)).sum().backward()
        optimizer.step()
        gc.collect(step % 2)
    assert not warnings(caplog) and not snapshots


@pytest.mark.parametrize(
    "options", [{"device": 0}, {"device": "GPU 0"}, {"min_bytes": -1}, {"min_bytes": "1MB"}]
)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        heapgraph.warn_tensor_cycles(**options)


def test_a_whole_program(program, tmp_path):
    """torch comes after the watcher; then a profiler, a tracer, and the interpreter's exit."""
    errors = program("whole_program", env={"TMPDIR": str(tmp_path)}).stderr
    assert re.findall(r"\.(\w+) +back to Box", errors) == ["profiled", "traced", "at_exit"]
    assert "The reference cycle Box.at_exit has occurred 2 times." in errors
    assert "Traceback" not in errors and len(list(tmp_path.glob("*.html"))) == 3


def test_a_collection_inside_a_lock_of_torchs_does_not_deadlock(program, tmp_path):
    errors = program("collection_inside_a_lock", env={"TMPDIR": str(tmp_path)}).stderr
    assert "holds 16 B on cpu" in errors


def test_what_a_signal_handler_raises_while_the_watcher_works_comes_through(program):
    assert program("handler_raises").stderr == ""


@needs_torch
@pytest.mark.fresh
def test_nothing_is_imported_inside_a_collection():
    source = """
        import gc, heapgraph, sys, torch
        heapgraph.warn_tensor_cycles()
        cycle, before = [torch.ones(1000)], set(sys.modules)
        cycle.append(cycle)
        del cycle
        gc.collect()
        print(set(sys.modules) - before)
    """
    result = run_python(source)
    assert result.stdout == "set()\n" and "Tensors stayed in memory" in result.stderr
