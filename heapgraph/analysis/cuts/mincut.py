"""Finds the cheapest set of references between a source and a sink.

networkx's minimum cut decides between competing paths. Chains and parallel paths are collapsed
before it in three cases, and it then gets what is left, if anything:

- All paths have one start. A single path needs no search, and no import.
- There are too many references for it. Collapsing takes linear time, even for 100,000 holders.
- One edit would drop several references, such as all the entries of a list. They are paid for
  once, which a capacity on each edge cannot express. If such references are still apart after
  collapsing, a second cut is sought with the edit's cost shared among them. The cheaper wins.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

SOURCE, SINK = -1, -2
MAX_EDGES = 100  # that networkx gets as they are
COST_SCALE = 1000  # of a unit of cost, since a flow is exact only in whole numbers


@dataclass(slots=True)
class FlowLink:
    """One edge of the flow network: the references to drop together to disconnect two nodes."""

    cost: float
    by_edit: dict[Hashable, float]
    edges: list[int]

    def absorb(self, other: "FlowLink") -> None:
        """Add a parallel link's references, paying only for the edits that are new."""
        for edit, cost in other.by_edit.items():
            if edit not in self.by_edit:
                self.by_edit[edit] = cost
                self.cost += cost
        self.edges += other.edges


class FlowNetwork:
    """A graph of references and their costs. Every edge into the sink must have a finite cost."""

    def __init__(self) -> None:
        self._out: dict[int, dict[int, FlowLink]] = defaultdict(dict)
        self._into: dict[int, dict[int, FlowLink]] = defaultdict(dict)
        self._edge_count = 0
        self._edits: list[Hashable] = []  # of the edges that can be dropped

    def add_edges(
        self, source: int, target: int, edges: list[int], cost: float, edit: Hashable
    ) -> None:
        """Add references. `edit` is equal for those that one change to the code would drop."""
        self._edge_count += len(edges)
        if cost < math.inf:
            self._edits.append(edit)
        self._link(source, target, FlowLink(cost, {edit: cost}, edges))

    def add_root(self, node: int) -> None:
        self._link(SOURCE, node, FlowLink(math.inf, {None: math.inf}, []))

    def cheapest_cut(self) -> list[int]:
        """Return the edges of the cheapest cut; of equally cheap cuts, the one nearest the sink."""
        starts = sum(len(self._out[root]) for root in self._out[SOURCE])
        shares_edits = len(set(self._edits)) < len(self._edits)
        if starts <= 1 or self._edge_count > MAX_EDGES or shares_edits:
            self._collapse_all()
        if set(self._out[SOURCE]) <= {SINK}:
            return [edge for link in self._out[SOURCE].values() for edge in link.edges]
        return self._minimum_cut()

    def _link(self, source: int, target: int, link: FlowLink) -> None:
        """Connect two nodes by a link, merging it with any link that already connects them."""
        if source == target:
            return
        present = self._out[source].get(target)
        if present is not None:
            if len(present.edges) > len(link.edges):
                present, link = link, present
            link.absorb(present)
        self._out[source][target] = self._into[target][source] = link

    def _remove(self, node: int) -> list[int]:
        """Delete a node and its links, and return its neighbours."""
        above, below = self._into.pop(node, {}), self._out.pop(node, {})
        for source in above:
            del self._out[source][node]
        for target in below:
            del self._into[target][node]
        return [*above, *below]

    def _collapse(self, node: int) -> list[int]:
        """Remove a node if a cheapest cut does not need it. Returns its neighbours if so."""
        above, below = self._into[node], self._out[node]
        if len(above) == len(below) == 1:
            (source, upper), (target, lower) = *above.items(), *below.items()
            touched = self._remove(node)
            self._link(source, target, upper if upper.cost < lower.cost else lower)
            return touched
        if not above or not below:
            return self._remove(node)
        if SOURCE in above and above[SOURCE].cost >= sum(link.cost for link in below.values()):
            touched = self._remove(node)
            for target, link in below.items():
                self._link(SOURCE, target, link)
            return touched
        return []

    def _collapse_all(self) -> None:
        """Shrink the network by collapsing nodes until no more can be."""
        waiting = list(self._out)
        while waiting:  # in rounds, so that a node with many neighbours is not summed for each
            touched: dict[int, None] = {}
            for node in waiting:
                if node >= 0 and node in self._out:
                    touched |= dict.fromkeys(self._collapse(node))
            waiting = list(touched)

    def _minimum_cut(self) -> list[int]:
        """Run networkx's minimum cut with and without edits' costs shared out; keep the cheaper."""
        links = {(a, b): link for a, below in self._out.items() for b, link in below.items()}
        cuts = [_crossing(links, [link.cost for link in links.values()])]
        droppable = (link for link in links.values() if link.cost < math.inf)
        uses = Counter(edit for link in droppable for edit in link.by_edit)
        if uses.total() > len(uses):
            shares = [
                sum(cost / max(uses[edit], 1) for edit, cost in link.by_edit.items())
                for link in links.values()
            ]
            cuts.append(_crossing(links, shares))
        return [edge for link in min(cuts, key=_cost_of_edits) for edge in link.edges]


def _cost_of_edits(links: list[FlowLink]) -> float:
    """Sum the costs of some links, paying once for each distinct code edit."""
    return sum({edit: cost for link in links for edit, cost in link.by_edit.items()}.values())


def _crossing(links: dict[tuple[int, int], FlowLink], costs: list[float]) -> list[FlowLink]:
    """Return the links that cross networkx's minimum cut, with `costs` as their capacities."""
    import networkx as nx

    network: nx.DiGraph[int] = nx.DiGraph()
    network.add_nodes_from([SOURCE, SINK])
    for ends, cost in zip(links, costs, strict=True):
        capacity = {"capacity": math.ceil(cost * COST_SCALE)} if cost < math.inf else {}
        network.add_edge(*ends, **capacity)
    _, (_, sink_side) = nx.minimum_cut(network, SOURCE, SINK)
    return [link for (a, b), link in links.items() if a not in sink_side and b in sink_side]
