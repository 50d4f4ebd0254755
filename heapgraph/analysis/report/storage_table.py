"""Lists the largest storages, each with its own path."""

from collections.abc import Iterator, Sequence

import numpy as np

from heapgraph.analysis.holders.attribution import Attribution
from heapgraph.analysis.index import fingerprints, naming
from heapgraph.analysis.index.heap import VERDICTS, Heap
from heapgraph.analysis.paths.nodes import arrays_on, storage_listing
from heapgraph.analysis.paths.reader import PathReader
from heapgraph.analysis.report.questions import QuestionQueue
from heapgraph.graph.schema import Array, TensorColumn
from heapgraph.graph.sets import combined, groups, positions_in
from heapgraph.results.report import StorageEntry, StorageTable

MAX_LABELS = 16  # of one storage
MAX_PATH_EDGES = 2000
MAX_REFERRERS = 8  # that are counted, to tell how a storage is held
EXAMPLES_PER_PLACE, PLACES_PER_STORAGE = 2, 2  # in the queue of questions


def ask_about_storages(
    attribution: Attribution, questions: QuestionQueue, limit: int
) -> list[tuple[str, str]]:
    """Queue a question about each of the `limit` largest storages. Returns their paths and keys.

    The largest of those that are held alike comes early, and is the example for the others.
    """
    found, examples = [], dict[int, str]()
    storages, kinds = attribution.storages[:limit].tolist(), _kinds(attribution, limit).tolist()
    for rank, expression in enumerate(_expressions(attribution, limit)):
        example = examples.get(kinds[rank], "")
        place = 1 + (rank * PLACES_PER_STORAGE if example else len(examples) / EXAMPLES_PER_PLACE)
        key = questions.about_storage(storages[rank], expression, place, example)
        examples.setdefault(kinds[rank], key)
        found.append((expression, key))
    return found


def _kinds(attribution: Attribution, limit: int) -> Array:
    """Hash how each of the largest storages is held: by which holder, path and how many others."""
    heap = attribution.heap
    tree, at = heap.path_tree(attribution.storages[:limit], attribution.via)
    paths, tensors = fingerprints.of_tree(heap, tree)[at], tree.nodes[tree.parents[at]]
    referrers = (heap.links.in_degrees(each, MAX_REFERRERS) for each in (tree.nodes[at], tensors))
    is_shared = attribution.is_shared[:limit]
    return combined(attribution.fingerprints[:limit], paths, is_shared, *referrers)


def storage_table(
    attribution: Attribution, asked: Sequence[tuple[str, str]], cells: Array
) -> StorageTable:
    """Build the table of the storages that were asked about. `cells` has each one's icicle box."""
    heap, nodes = attribution.heap, attribution.storages[: len(asked)]
    entries, verdicts = [], [VERDICTS[code] for code in heap.verdicts(nodes).tolist()]
    for at, storage in enumerate(storage_listing(heap, nodes)):
        tensors, cell = arrays_on(heap, storage.id), int(cells[at])
        labels = _tensor_labels(heap, tensors)
        entries.append(StorageEntry(storage, labels, len(tensors), verdicts[at], *asked[at], cell))
    others = heap.memory.nbytes(attribution.storages[len(asked) :])
    return StorageTable(entries, len(others), int(others.sum()))


def _tensor_labels(heap: Heap, arrays: Array) -> list[str]:
    """List the distinct dtypes and shapes of a storage's largest tensors, views last."""
    graph = heap.graph
    if len(arrays) > 1:
        rows = positions_in(heap.memory.tensor_nodes, arrays)
        figures = np.zeros((len(arrays), len(TensorColumn)), np.int64)
        figures[rows >= 0] = graph.tensors[rows[rows >= 0]]
        order = np.lexsort((-figures[:, TensorColumn.NBYTES], figures[:, TensorColumn.IS_VIEW]))
        arrays = arrays[order]
        by_kind, bounds = groups(graph.descriptor[arrays])
        arrays = arrays[np.sort(np.minimum.reduceat(by_kind, bounds[:-1]))]
    return list(dict.fromkeys(naming.label(heap, node) for node in arrays[:MAX_LABELS].tolist()))


def _expressions(attribution: Attribution, limit: int) -> Iterator[str]:
    """Spell the paths of the `limit` largest storages. Far down a chain, the holder's path serves.

    Each of those would take a long walk.
    """
    chains: dict[int, str] = {}
    for at, key in enumerate(attribution.fingerprints[:limit].tolist()):
        if key in chains:
            yield chains[key]
            continue
        path = attribution.path(attribution.storages[at : at + 1])
        yield PathReader(attribution.heap, path).expression()
        if len(path.edges) > MAX_PATH_EDGES:
            to_holder = attribution.path(attribution.heads[attribution.fingerprints == key])
            chains[key] = PathReader(attribution.heap, to_holder).expression()
