"""Makes one of heapgraph's own calls between two snapshots, whose diff must have no row."""

import importlib
import sys

import numpy

import heapgraph

CALLS = {
    "save": lambda: first.save("a"),
    "load": lambda: (first.save("a", compress=True), heapgraph.load("a")),
    "html": lambda: first.to_html("a.html", earlier=first),
    "dot": lambda: first.to_dot(kept),
    "heapsnapshot": lambda: first.to_heapsnapshot("a"),
    "print": lambda: print(
        first, first.retainers(kept[0]), first.cycles(include_all=True), first.diff(first)
    ),
    "background": lambda: heapgraph.snapshot_in_background("a").result(),
}

kept = [numpy.zeros(1000)]
kept.append(kept)
both = [kept[0]]
if sys.argv[2] == "warm":  # or the imports of a first call would excuse more than they made
    for name in ("networkx", "zipfile", "encodings.cp437", "heapgraph.cli.main"):
        importlib.import_module(name)
first = heapgraph.snapshot()
CALLS[sys.argv[1]]()
diff = heapgraph.snapshot().diff(first)
assert not diff.grown and "method" not in str(diff), str(diff)
