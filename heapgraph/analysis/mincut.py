"""The cheapest set of references between a source and a sink.

Chains and parallel routes are collapsed first. That settles a single route, or 100,000 alike, in
linear time; networkx gets only the routes that really compete.
"""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

SOURCE, SINK = -1, -2


@dataclass(slots=True)
class Option:
    """References that together part two nodes. Those of one shape are paid for once."""

    cost: float
    by_shape: dict[Hashable, float]
    edges: list[int]

    def absorb(self, other: "Option") -> None:
        for shape, cost in other.by_shape.items():
            if shape not in self.by_shape:
                self.by_shape[shape] = cost
                self.cost += cost
        self.edges += other.edges


class Network:
    def __init__(self) -> None:
        self._out: dict[int, dict[int, Option]] = defaultdict(dict)
        self._into: dict[int, dict[int, Option]] = defaultdict(dict)

    def add_edge(self, source: int, target: int, edge: int, cost: float, shape: Hashable) -> None:
        self._link(source, target, Option(cost, {shape: cost}, [edge]))

    def add_root(self, node: int) -> None:
        self._link(SOURCE, node, Option(math.inf, {None: math.inf}, []))

    def _link(self, source: int, target: int, option: Option) -> None:
        if source == target:
            return
        present = self._out[source].get(target)
        if present is not None:
            if len(present.edges) > len(option.edges):
                present, option = option, present
            option.absorb(present)
        self._out[source][target] = self._into[target][source] = option

    def _remove(self, node: int) -> list[int]:
        above, below = self._into.pop(node, {}), self._out.pop(node, {})
        for source in above:
            del self._out[source][node]
        for target in below:
            del self._into[target][node]
        return [*above, *below]

    def _collapse(self, node: int) -> list[int]:
        """Take the node out if a cheapest cut does not need it. Returns its neighbours, if so."""
        above, below = self._into[node], self._out[node]
        if len(above) == len(below) == 1:
            (source, upper), (target, lower) = *above.items(), *below.items()
            touched = self._remove(node)
            self._link(source, target, upper if upper.cost < lower.cost else lower)
            return touched
        if not above or not below:
            return self._remove(node)
        if SOURCE in above and above[SOURCE].cost >= sum(option.cost for option in below.values()):
            touched = self._remove(node)
            for target, option in below.items():
                self._link(SOURCE, target, option)
            return touched
        return []

    def cheapest_cut(self) -> list[int]:
        """Between equal cuts, the one nearest the sink. Every edge into the sink must be finite."""
        waiting = list(self._out)
        while waiting:  # in rounds, so that a node with many neighbours is not summed for each
            touched: dict[int, None] = {}
            for node in waiting:
                if node >= 0 and node in self._out:
                    touched |= dict.fromkeys(self._collapse(node))
            waiting = list(touched)
        if set(self._out[SOURCE]) <= {SINK}:
            return [edge for option in self._out[SOURCE].values() for edge in option.edges]
        return self._by_maximum_flow()

    def _by_maximum_flow(self) -> list[int]:
        import networkx as nx

        links = [(a, b, option) for a, below in self._out.items() for b, option in below.items()]
        network: nx.DiGraph[int] = nx.DiGraph()
        network.add_nodes_from([SOURCE, SINK])
        for source, target, option in links:
            capacity = {"capacity": int(option.cost)} if option.cost < math.inf else {}
            network.add_edge(source, target, **capacity)
        _, (_, sink_side) = nx.minimum_cut(network, SOURCE, SINK)
        crossing = (option for a, b, option in links if a not in sink_side and b in sink_side)
        return [edge for option in crossing for edge in option.edges]
