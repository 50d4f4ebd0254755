"""A row's answer is about all of the row, from the API and from the command line."""

from pathlib import Path

import numpy as np
import pytest
from support import Box, collector_off, needs_torch, run_program, torch

import heapgraph
from heapgraph.cli.main import main

PROGRAMS = Path(__file__).parent / "programs"
KINDS = [
    "atexit arrays",
    "atexit objects",
    "native",
    "signal",
    "pairs",
    "rings",
    "rings of objects",
]
KINDS += ["records", "nested", "distinctive", "floats", "one value", "shared", "abridged"]


def row_named(rows, name):
    return next(row for row in rows if name in row.path.to_dict()["expression"])


@pytest.mark.parametrize("kind", KINDS)
def test_the_answer_accounts_for_the_row(kind, tmp_path):
    run_program(PROGRAMS / "rows.py", kind, cwd=tmp_path)


@needs_torch
@pytest.mark.fresh
@pytest.mark.parametrize("name", ["losses", pytest.param("total", marks=pytest.mark.long)])
def test_losses_stored_after_backward_free_their_graphs(name, tmp_path):
    run_program(PROGRAMS / "stored_losses.py", name, cwd=tmp_path)


def test_a_row_that_replaced_its_storage_gives_the_growth_and_the_whole():
    owner = Box(joined=np.ones(2**17))
    earlier = heapgraph.snapshot(native=False)
    owner.joined = np.ones(2**18)
    later = heapgraph.snapshot(native=False)
    answer = later.retainers(row_named(later.diff(earlier).grown, "joined"))
    assert str(answer).startswith("1.0 MiB on cpu, the growth within 2.0 MiB"), answer


def test_a_row_has_the_new_storage_at_a_freed_address():
    owner = Box(scratch=np.ones(2**17), saved=[])
    earlier = heapgraph.snapshot(native=False)
    owner.saved += [owner.scratch, np.ones(2**17)]
    owner.scratch = np.ones(2**17)
    later = heapgraph.snapshot(native=False)
    answer = later.retainers(row_named(later.diff(earlier).grown, "saved"))
    assert answer.freed_bytes["cpu"] >= 2**21 and len(answer.cut) == 2, answer


@needs_torch
def test_the_path_of_a_model_means_its_rows(tmp_path, capsys):
    network = torch.nn.Linear(512, 512, bias=False)
    network(torch.ones(512)).sum().backward()
    heapgraph.snapshot(native=False).save(tmp_path / "file")
    assert main(["retainers", str(tmp_path / "file"), "network"]) == 0
    text = capsys.readouterr().out
    assert "1.0 MiB of parameters" in text and "1.0 MiB of gradients" in text, text
    assert "frees 2.0 MiB on cpu" in text, text


@needs_torch
def test_a_row_shows_its_commonest_stack(tmp_path):
    def usual():
        return torch.ones(100)

    def rare():
        return torch.ones(10_000)

    with heapgraph.record_allocations():
        outputs = [rare(), *(usual() for _ in range(5))]  # noqa: F841
    snapshot = heapgraph.snapshot(native=False)
    answer = snapshot.retainers(row_named(snapshot.holders(), "outputs"))
    snapshot.to_html(tmp_path / "page.html")
    assert "in rare" not in str(answer) and "in usual" in str(answer)
    for text in (str(answer), answer._repr_html_(), (tmp_path / "page.html").read_text()):
        assert "the commonest stack, 5 of 6 storages" in text


def test_like_cycles_are_printed_once_and_all_counted():
    with collector_off():
        for _ in range(150):
            box = Box(unusual_name=None)
            box.unusual_name = [box, bytes(50_000)]
        del box
        text = str(heapgraph.snapshot(native=False).cycles(include_all=True))
    assert text.count(".unusual_name") == 1 and "largest of 150 like it" in text, text
