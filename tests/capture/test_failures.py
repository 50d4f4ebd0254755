"""The user's exceptions come through a capture, and whatever it could not read is counted."""

import os
import signal
import sys
import weakref

import numpy as np
import pytest
from support import needs_api_graphs, needs_torch, torch

import heapgraph
from heapgraph._failures import is_users
from heapgraph.adapters.torch.fallback.autograd import GraphReader
from heapgraph.adapters.torch.fallback.tensors import TensorReader
from heapgraph.capture import reading


@needs_torch
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers")
@pytest.mark.parametrize(
    "entry",
    ["snapshot", *(pytest.param(e, marks=pytest.mark.long) for e in ("child", "load", "recorder"))],
)
def test_what_a_signal_handler_raises_comes_through(program, entry):
    assert "Exception ignored" not in program("handler_raises", entry).stderr


@needs_api_graphs
@pytest.mark.parametrize(
    ("reader", "step", "words"),
    [
        (TensorReader, "_read_metadata", "tensors could not be read (TypeError: "),
        (GraphReader, "_read_node", "could not be read (TypeError: "),
    ],
)
def test_a_bug_of_ours_costs_a_note(reader, step, words, monkeypatch, through_api):
    held = [torch.ones(10, requires_grad=True).exp(), torch.ones(3)]
    assert "could not be read" not in str(heapgraph.snapshot().retainers(held).notes)
    monkeypatch.setattr(reader, step, os.getpid)  # which takes no arguments
    notes = str(heapgraph.snapshot().retainers(held).notes)
    assert words in notes and ", at heapgraph/adapters/torch/" in notes
    monkeypatch.setenv("HEAPGRAPH_DEBUG", "1")
    with pytest.raises((TypeError, RuntimeError), match="takes no arguments"):
        heapgraph.snapshot()


def rebinding_handler(_, frame):
    frame = frame.f_back
    raise TimeoutError


def resetting_handler(*arguments):
    signal.signal(arguments[0], signal.SIG_DFL)
    raise TimeoutError


@pytest.mark.skipif(not hasattr(signal, "SIGUSR2"), reason="needs POSIX")
@pytest.mark.parametrize("handler", [rebinding_handler, resetting_handler])
def test_only_a_signal_handlers_exception_is_the_users(handler):
    def as_a_library_would():
        raise TimeoutError

    previous = signal.signal(signal.SIGUSR2, handler)
    try:
        with pytest.raises(TimeoutError) as from_handler:
            signal.raise_signal(signal.SIGUSR2)
        with pytest.raises(TimeoutError) as from_library:
            as_a_library_would()
        assert is_users(from_handler.value) and not is_users(from_library.value)
    finally:
        signal.signal(signal.SIGUSR2, previous)


@needs_torch
def test_an_interrupted_capture_keeps_no_tensor_in_its_traceback(monkeypatch):
    def interrupt(*_, **__):
        del _, __
        raise KeyboardInterrupt

    held = [torch.ones(3)]
    monkeypatch.setattr(reading, "ForkedWork", interrupt)
    monkeypatch.setattr(reading, "Lenders", interrupt)
    with pytest.raises(KeyboardInterrupt) as raised:
        heapgraph.snapshot()
    tensor = weakref.ref(held.pop())
    assert tensor() is None and raised.tb is not None


def test_a_view_that_outlives_the_walk_does_not_fail_the_capture(monkeypatch):
    """A profiler's signal handler may keep a frame of ours, and the arrays in it."""
    kept, read = [], reading.read
    monkeypatch.setattr(reading, "read", lambda *given: kept.append(given) or read(*given))
    arrays = [np.zeros(1) for _ in range(70_000)]  # more storages than the walk leaves room for
    assert heapgraph.snapshot().retained(arrays)["cpu"] == 8 * len(arrays)


@pytest.mark.skipif(sys.platform != "linux", reason="needs mprotect and fork")
def test_another_patch_release_finds_the_interpreters_holdings_or_says_so(program):
    assert program("other_patch_release").stdout.splitlines() == [*["True False"] * 2, "False True"]


@pytest.mark.long
@needs_torch
@pytest.mark.slow
def test_a_library_thread_that_frees_gradients_crashes_nothing(program):
    program("gradients_come_and_go")
