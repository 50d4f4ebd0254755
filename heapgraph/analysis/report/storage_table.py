"""Lists the largest storages, each with its own path."""

from collections import Counter
from collections.abc import Iterator, Sequence

from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.index.heap import VERDICTS, Heap
from heapgraph.analysis.paths.nodes import storage_listing
from heapgraph.analysis.paths.reader import PathReader
from heapgraph.analysis.report.questions import Questions
from heapgraph.graph.schema import Array
from heapgraph.results.nodes import Node
from heapgraph.results.report import StorageEntry, StorageTable, holder_key

MOST_TENSORS_EXAMINED = 8
LONGEST_PATH = 2000
STORAGES_PER_HOLDER = 5  # in the queue of questions


def ask_about_storages(
    attribution: Attribution, questions: Questions, most: int
) -> list[tuple[str, str]]:
    """The path and the key of each of the largest storages.

    A small holder's first few come early in the queue too, so that each holder has examples.
    """
    found, seen = [], Counter[int]()
    storages, holders = attribution.storages[:most].tolist(), attribution.fingerprints.tolist()
    for rank, expression in enumerate(_expressions(attribution, most)):
        seen[holder := holders[rank]] += 1
        place = 1 + min(rank / STORAGES_PER_HOLDER, len(seen) + 10 * seen[holder])
        part_of = holder_key(f"{holder:016x}")
        key = questions.about_storage(storages[rank], expression, place, part_of)
        found.append((expression, key))
    return found


def storage_table(
    attribution: Attribution, asked: Sequence[tuple[str, str]], cells: Array
) -> StorageTable:
    """The table of the storages that were asked about. `cells` has the box that each is in."""
    heap, nodes = attribution.heap, attribution.storages[: len(asked)]
    entries = []
    for storage, verdict, (expression, key), cell in zip(
        storage_listing(heap, nodes),
        heap.verdicts(nodes).tolist(),
        asked,
        cells[: len(asked)].tolist(),
        strict=True,
    ):
        tensors = storage.tensors
        labels, count = _tensor_labels(heap, tensors), len(tensors)
        entries.append(
            StorageEntry(storage, labels, count, VERDICTS[verdict], expression, key, cell)
        )
    others = heap.memory.nbytes(attribution.storages[len(asked) :])
    return StorageTable(entries, len(others), int(others.sum()))


def _tensor_labels(heap: Heap, tensors: Sequence[Node]) -> list[str]:
    def is_view(tensor: Node) -> bool:
        row = heap.memory.tensor(tensor.id)
        return row is not None and row.is_view

    first = sorted(tensors[:MOST_TENSORS_EXAMINED], key=is_view)
    return list(dict.fromkeys(tensor.label for tensor in first))


def _expressions(attribution: Attribution, most: int) -> Iterator[str]:
    """Each storage's own path. Those far down a chain, each a long walk, have their holder's."""
    chains: dict[int, str] = {}
    for at, key in enumerate(attribution.fingerprints[:most].tolist()):
        if key in chains:
            yield chains[key]
            continue
        path = attribution.path(attribution.storages[at : at + 1])
        yield PathReader(attribution.heap, path).expression()
        if len(path.edges) > LONGEST_PATH:
            to_holder = attribution.path(attribution.heads[attribution.fingerprints == key])
            chains[key] = PathReader(attribution.heap, to_holder).expression()
