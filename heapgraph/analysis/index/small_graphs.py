"""Components and shortest paths, by networkx, in the small part of a heap that an answer is about.

The kernels narrow the heap to that part. Where it is still too large for networkx they answer the
query as well, with the same result. Importing networkx takes longer than most answers do, so
callers come here only if there is a cycle, or more than one path.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np

from heapgraph.analysis.index.heap import Heap
from heapgraph.graph._reach import START
from heapgraph.graph._structure import strong_components
from heapgraph.graph.schema import Array
from heapgraph.graph.search import SearchTree, Subgraph, Tree, ids

MAX_EDGES = 1000  # which take networkx about as long as the rest of an answer
OUTSIDE = -1  # a node of networkx's graph that is none of the heap's


class AnswerGraph(Subgraph):
    """The subgraph that an answer is about."""

    @cached_property
    def component(self) -> Array:
        """For each node, the number of its strongly connected component."""
        if not 0 < len(self.edges) <= MAX_EDGES:
            return strong_components(self.indptr, self.targets)
        import networkx as nx

        network: nx.DiGraph[int] = nx.DiGraph()
        network.add_nodes_from(range(len(self.nodes)))
        network.add_edges_from(zip(self.sources.tolist(), self.targets.tolist(), strict=True))
        numbers = np.empty(len(self.nodes), np.int32)
        for number, members in enumerate(nx.strongly_connected_components(network)):
            numbers[list(members)] = number
        return numbers


def shortest_paths(heap: Heap, region: SearchTree, banned: Array | None = None) -> Tree:
    """Find the shortest path from each node of a backward search to the nearest of its seeds.

    Of equally short paths, the one with the lower edge ids is taken.
    """
    edges = heap.links.edges_into(region.nodes, MAX_EDGES + 1)
    if len(edges) > MAX_EDGES:
        return region
    import networkx as nx

    edges = edges[region.positions(heap.sources[edges]) >= 0]
    edges = edges if banned is None else edges[banned[edges] == 0]
    backward: nx.DiGraph[int] = nx.DiGraph()
    backward.add_node(OUTSIDE)
    for seed in region.nodes[region.parents < 0].tolist():
        backward.add_edge(OUTSIDE, seed, edge=START)
    ends = heap.graph.indices[edges].tolist(), heap.sources[edges].tolist()
    for edge, target, source in zip(edges.tolist(), *ends, strict=True):
        if not backward.has_edge(target, source):
            backward.add_edge(target, source, edge=edge)

    paths = nx.single_source_shortest_path(backward, OUTSIDE)  # nearest first
    position = {node: at - 1 for at, node in enumerate(paths)}
    last_steps = [(path[-2], node) for node, path in paths.items() if node != OUTSIDE]
    return Tree(
        nodes=ids(*(node for _, node in last_steps)),
        via=ids(*(backward[parent][node]["edge"] for parent, node in last_steps)),
        parents=ids(*(position[parent] for parent, _ in last_steps)),
    )


def lightest_loop(region: Subgraph, start: int, edges: Array, weights: Array) -> Array:
    """Find the loop through `start` that has the least total weight, using only `edges`.

    Nodes and edges are numbered as in the subgraph.
    """
    import networkx as nx

    network: nx.DiGraph[int] = nx.DiGraph()
    # Backwards, so that of parallel edges the first is kept.
    for edge, weight in zip(edges.tolist()[::-1], weights.tolist()[::-1], strict=True):
        source, target = int(region.sources[edge]), int(region.targets[edge])
        network.add_edge(source, OUTSIDE if target == start else target, edge=edge, weight=weight)
    nodes = nx.shortest_path(network, start, OUTSIDE, weight="weight")
    return ids(*(network[source][target]["edge"] for source, target in pairwise(nodes)))
