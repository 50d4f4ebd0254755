"""Ground truth for an answer: drops its cut in the live heap, and measures what is gone."""

import atexit
import collections
import ctypes
import gc
import signal

import numpy as np

import heapgraph
from heapgraph.graph.schema import DICT_KEY, Kind, TypeColumn
from heapgraph.results.base import details_of

LRU_CACHE = "_lru_cache_wrapper"


def live(graph, node):
    assert node < graph.object_count, "only a Python object can be edited"
    return ctypes.cast(int(graph.addresses(np.array([node]))[0]), ctypes.py_object).value


def drop_entries(container, targets):
    """Remove from a collection whatever has one of these addresses as its key or its value."""
    if isinstance(container, dict):
        base = collections.OrderedDict if isinstance(container, collections.OrderedDict) else dict
        keys = [k for k, v in dict.items(container) if id(k) in targets or id(v) in targets]
        if len(keys) == len(container):
            base.clear(container)
        else:
            for key in keys:
                base.__delitem__(container, key)
    elif isinstance(container, np.ndarray):
        for at in [at for at, item in enumerate(container.flat) if id(item) in targets]:
            container.flat[at] = None
    elif isinstance(container, list | set | collections.deque):
        kept = [item for item in container if id(item) not in targets]
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(kept)
    else:
        raise NotImplementedError(type(container).__name__)


def drop_cut(snapshot, answer):
    """Drop each reference of an answer's cut. Raises NotImplementedError where Python cannot."""
    graph, heap = snapshot.graph, details_of(snapshot).heap
    entries, edits = collections.defaultdict(set), []
    for edge in details_of(answer).cut_edges.tolist():
        kind, source, target = graph.kind(edge), int(heap.sources[edge]), int(graph.indices[edge])
        is_entry = kind in (Kind.INDEX, Kind.KEY, Kind.KEY_LITERAL, Kind.KEY_OBJECT, Kind.MEMBER)
        name = "" if is_entry else graph.string(graph.payload(edge))
        above = int(heap.via[source])
        if above >= 0 and graph.type_name(owner := int(heap.sources[above])).endswith(LRU_CACHE):
            edits.append((live(graph, owner).cache_clear,))
        elif is_entry:
            by_key = edge > 0 and graph.names[edge - 1] == DICT_KEY and kind != Kind.MEMBER
            entries[source].add(id(live(graph, int(graph.indices[edge - 1]) if by_key else target)))
        elif name == "atexit callback":
            edits.append((atexit.unregister, live(graph, target)))
        elif name.endswith(" handler") and name.startswith("SIG"):
            edits.append((signal.signal, getattr(signal, name.split()[0]), signal.SIG_DFL))
        elif source >= graph.object_count:
            raise NotImplementedError("a running frame's variable, or a tensor of C++")
        elif kind == Kind.CLOSURE:
            edits.append((setattr, live(graph, source), "cell_contents", None))
        elif kind == Kind.NATIVE_ATTRIBUTE:
            edits.append((setattr, live(graph, source), name.lstrip("."), None))
        elif kind == Kind.ATTRIBUTE:
            edits.append((object.__setattr__, live(graph, source), name, None))
        elif graph.type_name(source) in ("frame", "generator"):
            holder = live(graph, source)
            edits.append((holder.clear if kind == Kind.DEAD_VARIABLE else holder.close,))
        else:
            raise NotImplementedError(f"a variable of a {graph.type_name(source)}")
    edits += [(drop_entries, live(graph, source), each) for source, each in entries.items()]
    for edit, *arguments in edits:
        edit(*arguments)


def owners_of_cut(snapshot, answer):
    """List the objects that `drop_cut` edits."""
    sources = details_of(snapshot).heap.sources[details_of(answer).cut_edges].tolist()
    return [live(snapshot.graph, each) for each in sources if each < snapshot.graph.object_count]


def gone_since(snapshot, answer=None):
    """Collect once, and return the bytes of a snapshot that are gone, with a dropped cut's slots."""
    gc.collect()
    later = heapgraph.snapshot()
    heap, now = details_of(snapshot).heap, details_of(later).heap
    gone = collections.Counter(heap.memory.bytes_of(heap.memory.storages()))
    gone.subtract(now.memory.bytes_of(now.memory.storages()))

    graph, objects = heap.graph, np.flatnonzero(heap.visible[: heap.graph.object_count])
    at = now.graph.nodes_at(graph.addresses(objects))
    stays = (
        (at >= 0)
        & now.visible[at]
        & (type_addresses(graph, objects) == type_addresses(now.graph, at))
    )
    gone["python"] = int(graph.size_of(objects[~stays]).sum()) + in_cpp(heap) - in_cpp(now)
    emptied = np.unique(heap.sources[details_of(answer).cut_edges] if answer is not None else [])
    is_there = stays & np.isin(objects, emptied)
    gone["python"] += int(
        (graph.size_of(objects[is_there]) - now.graph.size_of(at[is_there])).sum()
    )
    return gone


def type_addresses(graph, nodes):
    return graph.types[graph.type_of(nodes), TypeColumn.ADDRESS]


def in_cpp(heap):
    """Sum the sizes of the tensors and autograd nodes that have no Python object."""
    nodes = np.arange(heap.graph.object_count, heap.graph.first_storage)
    return int(heap.graph.size_of(nodes[heap.visible[nodes]]).sum())
