"""A holder stays one trend while its rows are named and divided differently."""

import json

from support import run_python

from heapgraph.analysis.timeline.samples import Sample, tracks_in

GROWING_DICT = """
import heapgraph, json

class Page:
    def __init__(self):
        self.pixels, self.notes = bytearray(2**21), bytearray(2**12)

pages, files = {}, []
for step in range(9):
    pages.update({f"page{step}-{n}": Page() for n in range(3)})
    files.append(heapgraph.snapshot_in_background(f"{step}.heapgraph").result())
trends = [trend for trend in heapgraph.timeline(files).growing if "pages" in trend.name]
print(json.dumps([[point.nbytes >> 20 for point in trend.series] for trend in trends]))
"""


def test_a_dict_whose_rows_merge_as_it_grows_is_one_trend(tmp_path):
    sizes = json.loads(run_python(GROWING_DICT, cwd=tmp_path).stdout)
    assert sizes == [[6 * step for step in range(1, 10)]]


def test_a_row_that_is_freed_is_not_added_to_its_neighbour():
    samples = [
        Sample(sizes=sizes, anchors={key: ["1 list"] for key in sizes})
        for sizes in ({"kept": 10, "freed": 500}, {"kept": 20, "freed": 500}, {"kept": 30})
    ]
    assert {track.key: track.sizes for track in tracks_in(samples)} == {
        "kept": {0: 10, 1: 20, 2: 30},
        "freed": {0: 500, 1: 500},
    }
