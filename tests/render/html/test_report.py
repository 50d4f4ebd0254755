"""What the report holds, read without a browser."""

import json
import re
import sys

import numpy as np
import pytest
from report_support import HOSTILE
from support import Box, collector_off, run_program, run_python

import heapgraph
from heapgraph.analysis.cycles.listing import census_of_kinds
from heapgraph.render.html.cycles import cycle_page
from heapgraph.results.base import details_of


class Owner:
    pass


def report_of(source, tmp_path):
    script = f"import heapgraph, numpy as np\n{source}\nheapgraph.snapshot().to_html('r.html')"
    run_python(script, cwd=tmp_path)
    return (tmp_path / "r.html").read_text(encoding="utf-8")


def plain(text):
    return re.sub("</?b>", "", text)


def icicles(text):
    trees = json.loads(re.search(r'data-name="icicles">(.*?)</script>', text)[1])
    return {tree["name"]: tree["cells"] for tree in trees}


def test_a_row_has_the_line_of_its_entries_if_the_cut_is_above_them(tmp_path):
    (tmp_path / "job.py").write_text("""
def recorder():
    seen = []
    def record():
        seen.append(np.ones(2**17))
    return record

import heapgraph, numpy as np
recorders = [recorder() for _ in range(30)]
[record() for record in recorders * 2]
heapgraph.snapshot().to_html("r.html")
""")
    run_program(tmp_path / "job.py", cwd=tmp_path)
    text = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert (
        "60 x ndarray \N{MIDDLE DOT} stored at job.py:5 in record" in text and "job.py:9 in" in text
    )


@pytest.mark.long
def test_icicle_counts_each_byte_once_and_says_what_is_shared(tmp_path):
    source = """
class Box: pass
top = Box()
top.left, top.right = Box(), Box()
top.left.own = np.zeros(100_000, np.uint8)
top.left.both = top.right.both = np.zeros(30_000, np.uint8)
top.chain = None
for _ in range(50_000):
    top.chain = [np.zeros(1, np.uint8), top.chain]
"""
    trees = icicles(report_of(source, tmp_path))
    cells = trees["cpu"]
    top = next(at for at, cell in enumerate(cells) if cell[2] == "__main__.top")
    below = {cell[2]: (cell[1], cell[6]) for cell in cells if cell[0] == top}
    assert below == {".left": (130_000, 30_000), ".chain": (50_000, 0)}
    assert cells[top][6] == 0
    for cells in trees.values():
        inside = np.bincount([c[0] for c in cells[1:]], [c[1] for c in cells[1:]], len(cells))
        assert (inside <= [cell[1] for cell in cells]).all()


@pytest.mark.slow
@pytest.mark.long
def test_many_holders_with_long_names_make_a_small_page(tmp_path):
    source = """
for n in range(3000):
    globals()[f"v{n}_" + "\\u4e16" * 200] = {"<" * 200: np.zeros(10_000 - n, np.uint8)}
"""
    text = report_of(source, tmp_path)
    assert len(text.encode()) < 5_000_000
    assert re.search(r"Not shown: 2,95\d more holders with 23\.9 MiB", text)
    assert "heapgraph retainers FILE" in text
    cells = icicles(text)["cpu"]
    assert sum(cell[1] for cell in cells if cell[0] == 0) == cells[0][1]


def test_without_the_extra_or_torch_only_drawings_are_missing(tmp_path):
    source = """
import sys
sys.modules.update(pygraphviz=None, torch=None)
kept = [np.zeros(1024)]
"""
    text = report_of(source, tmp_path)
    assert "<svg" not in text
    assert "Drawings need heapgraph's html extra" in text
    assert "Releasing it frees 8.0 KiB on cpu." in plain(text)


def test_cycle_page_without_the_extra_has_the_loop_as_text(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with collector_off():
        knot = Box(data=np.zeros(2**17))
        knot.table = {HOSTILE: knot}
        del knot
        snapshot = heapgraph.snapshot()
        cycle = snapshot.cycles(include_all=True)[0]
        kinds = [(cycle, details_of(cycle).members[:1])]
        text = cycle_page(census_of_kinds(details_of(snapshot).heap, kinds))
    assert "A reference cycle holds 1.0 MiB on cpu" in text
    assert "['&lt;/script&gt;&lt;img" in text
    assert "<img" not in text
    assert "<svg" not in text


@pytest.mark.parametrize("length", [2, 5, 40, 300])
def test_a_loop_is_drawn_and_printed_once(length):
    with collector_off():
        ring = [Box() for _ in range(length)]
        for at, link in enumerate(ring):
            setattr(link, f"to_{at}", ring[(at + 1) % length])
        first = Owner()
        first.ring, ring[-1].to_0, ring[-1].owner = ring[0], None, first
        delattr(ring[-1], f"to_{length - 1}")
        ring[length // 2].large, ring[length // 3].small = np.zeros(2**18), np.zeros(2**10)
        del first, ring, link
        (cycle,) = heapgraph.snapshot().cycles(include_all=True)[:1]
    arrows = details_of(cycle).picture().arrows
    drawn = sum(getattr(arrow.label, "length", 1) for arrow in arrows)
    assert drawn == len(cycle.references) + 2 * 2  # to each array, and on to its storage
    names = re.findall(r"^  (\.\w+)", str(cycle), re.MULTILINE)
    assert len(names) == len(set(names)) and names[-1] == ".large"


def test_bad_arguments_leave_no_file(tmp_path):
    snapshot = heapgraph.snapshot()
    with pytest.raises(TypeError, match=r"not a str; see load\(\)"):
        snapshot.to_html(tmp_path / "r.html", earlier="old.heapgraph")
    for write in (snapshot.to_html, snapshot.to_heapsnapshot):
        with pytest.raises(FileNotFoundError, match="missing"):
            write(tmp_path / "missing" / "out")
    assert list(tmp_path.iterdir()) == []
