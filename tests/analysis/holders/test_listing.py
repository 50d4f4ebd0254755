"""holders(), retained() and the overview."""

import argparse
import json

import numpy as np
import pytest
from support import Box, collector_off, needs_torch, run_python

import heapgraph


@needs_torch
def test_a_training_job_reads_as_its_parts_and_the_leak(program):
    text = program("training", 40, "text").stdout
    assert text[text.index("Holders") :].splitlines()[:7] == [
        "Holders",
        "    3.3 MiB  cpu  activations      __main__.history[*]  (40 graphs)",
        " " * 35
        + "^ A stored result keeps its autograd graph. Store loss.detach() or loss.item().",
        "    1.0 MiB  cpu  optimizer state  __main__.optimizer  (12 tensors)",
        "  518.0 KiB  cpu  parameters       __main__.model  (4 tensors, shared with __main__.optimizer)",
        "  518.0 KiB  cpu  gradients        __main__.model  (4 tensors, shared with __main__.optimizer)",
        "  324.0 KiB  cpu  activations      __main__.loss  (1 graph)",
    ]
    assert "    4.0 KiB  cpu  buffers          __main__.model  (3 tensors, " in text


@needs_torch
@pytest.mark.long
def test_rows_add_up_and_fingerprints_are_the_same_in_another_run(program):
    short, long = (json.loads(program("training", steps, "json").stdout) for steps in (1, 20))
    for overview in (short, long):
        total = sum(holder["retained_bytes"]["cpu"] for holder in overview["holders"])
        assert total == overview["devices"]["cpu"]["bytes"]
    prints = [{holder["fingerprint"] for holder in run["holders"]} for run in (short, long)]
    assert prints[0] == prints[1]
    assert len(prints[0]) == len(short["holders"])


def test_memory_with_two_holders_is_counted_once_and_shown_as_shared():
    first = [np.zeros(5_000_000, "b"), np.zeros(1_000_000, "b")]
    second = Box(deeper=[first[0]])
    snapshot = heapgraph.snapshot()
    (holder,) = (h for h in snapshot.holders() if h.retained_bytes == {"cpu": 6_000_000})
    assert (holder.count, holder.shared_bytes) == (2, {"cpu": 5_000_000})
    assert "first[*]" in str(holder)
    assert "shared with second.deeper[0]" in str(holder)
    assert snapshot.retained(first)["cpu"] == 1_000_000
    assert "cpu" not in snapshot.retained(second)


def test_a_linked_list_is_one_holder():
    head = None
    for _ in range(500):
        head = Box(next=head, data=np.zeros(10_001, "b"))
    holders = heapgraph.snapshot().holders()
    counts = [h.count for h in holders if h.retained_bytes["cpu"] % 10_001 == 0]
    assert sorted(counts) == [1, 499]


def test_without_arrays_the_overview_ranks_types():
    text = run_python("""
        import heapgraph
        class Wide:
            __slots__ = tuple(f"s{n}" for n in range(1000))
        kept = [Wide() for _ in range(5000)]
        print(heapgraph.snapshot())
    """).stdout
    assert "__main__.kept[*]  (5,000 x Wide)" in text.splitlines()[3]
    assert "5,000  __main__.Wide" in text.splitlines()[6]


def test_an_index_is_starred_if_any_of_the_merged_paths_differs_in_it():
    groups = sorted(([np.zeros(70_001, "b")] for _ in range(3)), key=id)
    runs = [[groups[0], groups[2]], [groups[1]]]  # in memory, the odd one lies between the others
    del groups
    (holder,) = (h for h in heapgraph.snapshot().holders() if h.retained_bytes["cpu"] == 210_003)
    assert "runs[*][*][*] in" in str(holder)
    assert len(runs) == 2


def test_garbage_is_named_after_the_users_type_rather_than_a_librarys():
    with collector_off():
        box = Box(data=np.zeros(70_003, "b"))
        box.parts = [
            argparse.Namespace(box=box),
            argparse._AttributeHolder(),
            argparse.ArgumentParser(),
        ]
        for part in box.parts:
            part.box = box
        del box, part
        holders = heapgraph.snapshot().holders()
    assert "<garbage Box>.data" in str(
        next(h for h in holders if h.retained_bytes["cpu"] == 70_003)
    )


@pytest.mark.parametrize(
    ("entry", "device"), [("np.ones(2**14)", "cpu"), ("bytes(2**17)", "python")]
)
def test_a_loop_over_a_copy_of_a_container_does_not_rename_its_entries(entry, device):
    source = f"""
        import types, heapgraph, numpy as np
        app = types.SimpleNamespace(state=types.SimpleNamespace(entries={{}}))
        app.state.entries.update((key, {entry}) for key in range(50))
        def look():
            snapshot = heapgraph.snapshot()
            row = snapshot.holders("{device}")[0]
            print(row.path.to_dict()["expression"])
        def serve():
            for _ in [None, *app.state.entries.values()]:
                return look()
        look()
        serve()
    """
    alone, in_loop = run_python(source).stdout.splitlines()
    assert alone == in_loop == "__main__.app.state.entries[*]"
