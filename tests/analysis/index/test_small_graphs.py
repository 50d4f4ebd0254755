"""networkx answers on small subgraphs and the kernels on large ones, and they agree."""

import random
from collections import Counter

import networkx as nx
import numpy as np
import pytest
from support import Box, collector_off, needs_torch, torch

import heapgraph
from heapgraph.analysis.cuts import loops, mincut
from heapgraph.analysis.index import small_graphs

SMALLEST = 70_001  # bytes; the planted arrays have sizes from this on
PLANTED = 60
QUERIES = ["strongly_connected_components", "single_source_shortest_path", "minimum_cut"]


def tangle(choose, data):
    """A few objects that refer to one another and to the data at random. Returns some of them."""
    objects = [choose.choice([Box, list, dict])() for _ in range(choose.randint(3, 12))]
    for number in range(2 * len(objects)):
        owner = choose.choice(objects)
        value = data if number < 3 else choose.choice(objects)
        if isinstance(owner, list):
            owner.append(value)
        else:
            (owner if isinstance(owner, dict) else vars(owner))[f"n{number}"] = value
    return choose.sample(objects, choose.randint(0, 3))


@pytest.fixture(scope="module")
def snapshot():
    choose, kept = random.Random(0), {}
    with collector_off():
        for number in range(PLANTED):
            size = SMALLEST + number
            data = np.zeros(size, "b") if torch is None else torch.zeros(size, dtype=torch.int8)
            kept |= {f"root{number}_{at}": each for at, each in enumerate(tangle(choose, data))}
        names = list(kept)
        globals().update(kept)
        del data, kept
        taken = heapgraph.snapshot()
    for name in names:
        del globals()[name]
    return taken


def answers(snapshot):
    planted = [s for s in snapshot.storages() if 0 <= s.nbytes - SMALLEST < PLANTED]
    assert len(planted) > PLANTED // 2  # a few had no holder
    return [result.to_dict() for result in [*map(snapshot.retainers, planted), *snapshot.cycles()]]


def count_calls(monkeypatch, names):
    calls = Counter()
    for name in names:
        query = getattr(nx, name)
        counting = lambda *a, name=name, query=query, **k: calls.update([name]) or query(*a, **k)  # noqa: E731
        monkeypatch.setattr(nx, name, counting)
    return calls


def test_networkx_and_the_kernels_give_the_same_answers(snapshot, monkeypatch):
    calls = count_calls(monkeypatch, QUERIES)
    by_networkx = answers(snapshot)
    assert all(calls[name] >= 5 for name in QUERIES), calls
    assert answers(snapshot) == by_networkx

    before = calls["minimum_cut"] // 2
    calls.clear()
    monkeypatch.setattr(small_graphs, "MAX_EDGES", -1)
    monkeypatch.setattr(mincut, "MAX_EDGES", -1)
    assert answers(snapshot) == by_networkx
    assert set(calls) <= {"minimum_cut"} and calls["minimum_cut"] < before


@needs_torch
def test_networkx_finds_a_loop_of_no_more_steps_than_the_kernels(snapshot, monkeypatch):
    calls = count_calls(monkeypatch, ["shortest_path"])
    by_networkx = [len(cycle.references) for cycle in snapshot.cycles()]
    assert calls.pop("shortest_path")
    monkeypatch.setattr(loops, "MAX_COMPARED", 0)
    by_kernel = [len(cycle.references) for cycle in snapshot.cycles()]
    assert not calls
    assert all(ours <= theirs for ours, theirs in zip(by_networkx, by_kernel, strict=True))


def test_a_single_path_without_a_cycle_needs_no_networkx(program):
    program("single_path")
