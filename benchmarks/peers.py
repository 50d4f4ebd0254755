"""The same question, put to other tools. Each returns whether it got an answer."""

import gc
from collections.abc import Callable
from typing import Any

Ask = Callable[[Any], bool]


def guppy3() -> Ask:
    from guppy import hpy

    return lambda target: "STATE" in str(hpy().iso(target()).shpaths)


def guppy3_heap() -> Ask:
    """Not that question, but guppy3's overview, without the time to print it."""
    from guppy import hpy

    return lambda _: hpy().heap() is not None


def objgraph() -> Ask:
    import objgraph

    def ask(target: Any) -> bool:
        chain = objgraph.find_backref_chain(target(), objgraph.is_proper_module, max_depth=100)
        return bool(objgraph.is_proper_module(chain[0]))

    return ask


def refcycle() -> Ask:
    import refcycle

    return lambda target: len(refcycle.snapshot().parents(target())) > 0


def create_graph() -> Ask:
    from torch.utils.viz import _cycles

    def ask(target: Any) -> bool:
        options = {"context": lambda _: None, "filter": lambda thing: thing is target()}
        return len(_cycles.create_graph(gc.get_objects(), **options)) > 0

    return ask


def networkx() -> Ask:
    """heapgraph's own arrays, handed whole to networkx."""
    import networkx as nx
    import numpy as np

    import heapgraph
    from benchmarks import reference_heap

    def ask(target: Any) -> bool:
        graph = heapgraph.snapshot().graph
        sources = np.repeat(np.arange(graph.node_count), np.diff(graph.indptr))
        network = nx.DiGraph(zip(sources.tolist(), graph.indices.tolist(), strict=True))
        start, end = graph.nodes_at([id(reference_heap), id(target())]).tolist()
        return bool(nx.has_path(network, start, end))

    return ask


PEERS = {
    peer.__name__: peer
    for peer in (guppy3, guppy3_heap, objgraph, refcycle, create_graph, networkx)
}
