"""Finds the advice that the libraries' tables have for a path."""

from heapgraph.analysis.index import naming
from heapgraph.analysis.index.heap import Heap
from heapgraph.analysis.index.keepers import keeper_of
from heapgraph.analysis.paths.description import DescribedPath
from heapgraph.analysis.paths.path import Path
from heapgraph.graph.schema import Trait

MAX_NATIVE_STEPS = 16  # from the root


def remedy(heap: Heap, path: Path) -> str | None:
    """Return one line of advice if a path shows a known kind of leak, or else None."""
    for node in (path.root, *heap.graph.indices[path.edges[:MAX_NATIVE_STEPS]].tolist()):
        if not heap.graph.has_trait(node, Trait.NATIVE_HOLDER):
            break
        known = naming.known_holder(heap, naming.native_name(heap, node))
        if known and known.advice:
            return known.advice
    if path.mark is not None and (kept := keeper_of(heap, path.mark)) and kept.keeper.advice:
        return kept.keeper.advice
    described = DescribedPath(heap, path)
    for rule in sorted(heap.rules.remedies, key=lambda rule: rule.cause):
        if rule.applies(described):
            return rule.advice if isinstance(rule.advice, str) else rule.advice(described)
    return None
