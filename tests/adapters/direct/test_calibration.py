"""Calibration leaves nothing behind, and a layout that is wrong is never used."""

import os

import pytest
from support import needs_api_graphs, needs_torch, run_python, torch

import heapgraph
from heapgraph.adapters.torch.direct import calibration, reader
from heapgraph.adapters.torch.direct.measuring import LayoutMeasurer

pytestmark = [needs_torch, pytest.mark.usefixtures("no_garbage")]


@pytest.fixture
def uncalibrated(monkeypatch):
    monkeypatch.setattr(calibration.CACHE, "calibration", None)


def answer_about_a_loss():
    loss = torch.ones(1000, requires_grad=True).exp().sum()
    return heapgraph.snapshot(native=False).retainers(loss)


def test_the_check_refuses_every_shifted_offset(program):
    assert program("shifted_offsets").stdout == "50 offsets\n"


def shifted(measure):
    def wrong(measurer):
        layout = measure(measurer)
        layout.at.node_edges += 8
        return layout

    return wrong


@needs_api_graphs
@pytest.mark.parametrize(
    ("fault", "words"),
    [(shifted(LayoutMeasurer.measure), "read wrongly"), (lambda _: os.abort(), "killed by signal")],
    ids=["shifted", "crash"],
)
def test_a_failed_calibration_falls_back_on_the_api_once(fault, words, uncalibrated, monkeypatch):
    monkeypatch.setattr(LayoutMeasurer, "measure", fault)
    answer = answer_about_a_loss()
    assert answer.freed_bytes == {"cpu": 8004}
    assert "could not be read directly" in answer.notes[0] and words in answer.notes[0]
    monkeypatch.setattr(calibration, "ForkedWork", None)
    assert answer_about_a_loss().notes == answer.notes


@needs_api_graphs
@pytest.mark.parametrize("step", ["_add_links", "_identities"])
def test_a_bug_of_the_direct_reader_falls_back_on_the_api(step, monkeypatch):
    monkeypatch.setattr(reader.DirectReader, step, len)
    answer = answer_about_a_loss()
    assert answer.freed_bytes == {"cpu": 8004}
    assert "could not be read directly (TypeError" in str(answer.notes)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.dynamo
def test_the_callers_modes_do_not_reach_calibration(uncalibrated):
    from torch._subclasses import FakeTensorMode

    loss = torch.ones(1000, requires_grad=True).exp().sum()
    hooks = torch.autograd.graph.saved_tensors_hooks(os.abort, os.abort)
    with torch.autograd.forward_ad.dual_level(), torch.inference_mode(), FakeTensorMode(), hooks:
        snapshot = heapgraph.snapshot(native=False)
    assert not snapshot.graph.facts.notes and snapshot.retained(loss)["cpu"] == 8004


def test_neither_the_process_nor_a_census_sees_the_probes(tmp_path):
    run_python(
        """
        import heapgraph, torch
        kept, state = torch.ones(7), torch.get_rng_state
        before = state().tolist(), torch._C._autograd._get_sequence_nr()
        saved = heapgraph.load(heapgraph.snapshot_in_background("file").result())
        for snapshot in (saved, heapgraph.snapshot(native=True)):
            assert snapshot.graph.facts.search == "done" and not snapshot.graph.facts.notes
            assert [tensor.label for tensor in snapshot.tensors()] == ["float32[7]"]
            assert [each.nbytes for each in snapshot.find("Storage")] == [28]
        assert before == (state().tolist(), torch._C._autograd._get_sequence_nr())
        """,
        cwd=tmp_path,
    )
