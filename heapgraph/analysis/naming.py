"""How nodes and steps are written: as in the user's code, where there is such a spelling."""

from collections.abc import Sequence

from heapgraph.analysis.heap import Heap
from heapgraph.analysis.text import counted, format_size, printable
from heapgraph.graph.schema import (
    DICT_KEY,
    DROPPABLE,
    PAYLOAD_MAX,
    WITH_TEXT,
    Kind,
    Root,
    Trait,
)
from heapgraph.graph.search import ids
from heapgraph.graph.sets import positions_in

NAME_WIDTH = 120


def type_name(heap: Heap, node: int) -> str:
    return printable(heap.graph.type_name(node).rpartition(".")[2])


def thread_name(heap: Heap, node: int) -> str | None:
    """The thread of a running frame, or of a thread's own state."""
    frames = heap.graph.frames
    at = positions_in(frames[:, 0], ids(node))[0]
    return printable(heap.graph.string(frames[at, 1])) if at >= 0 else None


def label(heap: Heap, node: int) -> str:
    graph = heap.graph
    if heap.is_storage(node):
        device, _, nbytes, _ = heap.storage_rows(node)
        return printable(f"{format_size(int(nbytes))} on {graph.facts.devices[device]}")
    if (length := int(graph.length_of(node))) >= 0:
        return counted(length, "item")
    text = printable(graph.label(node))
    return text or (node >= graph.object_count and thread_name(heap, node)) or ""


def describe(heap: Heap, node: int) -> str:
    graph = heap.graph
    kind, text = type_name(heap, node), label(heap, node)
    if graph.has_trait(node, Trait.CLASS):
        kind = "class"
    elif graph.has_trait(node, Trait.FUNCTION):
        for edge in graph.edges_of(ids(node)).tolist():
            if edge_text(heap, edge) == "__code__":
                text += f" ({printable(graph.label(graph.indices[edge]))})"
    elif graph.length_of(node) >= 0 or heap.is_storage(node):
        kind += ","
    elif (row := heap.tensor_row(node)) is not None and row[3]:
        text += ", a view"
    return f"{kind} {text}".rstrip().replace(".<locals>.", ".")


def root_title(heap: Heap, node: int) -> str:
    root = heap.root[node]
    if root in (Root.USER_MODULE, Root.LIBRARY_MODULE):
        return f"module {label(heap, node)}"
    if root in (Root.USER_FRAME, Root.LIBRARY_FRAME):
        return (
            f"thread '{thread_name(heap, node)}', in {label(heap, node).replace('.<locals>.', '.')}"
        )
    if root == Root.NATIVE:
        return f"an unknown native holder of {describe(heap, node)}"
    if root == Root.INTERPRETER and node < heap.graph.object_count:
        return f"the interpreter, which never frees {describe(heap, node)}"
    if root == Root.INTERPRETER:
        thread = thread_name(heap, node)
        return "the interpreter" if thread is None else f"the state of thread '{thread}'"
    return describe(heap, node)


def edge_text(heap: Heap, edge: int) -> str:
    graph = heap.graph
    return graph.string(graph.payload(edge)) if graph.is_kind(edge, WITH_TEXT) else ""


def _edge_name(heap: Heap, edge: int) -> str:
    graph = heap.graph
    kind, text = graph.kind(edge), edge_text(heap, edge)
    match kind:
        case Kind.ATTRIBUTE | Kind.FIELD | Kind.PARTS:
            return f".{text}" if text.isidentifier() else f".__dict__[{text!r}]"
        case Kind.NAMESPACE:
            return f".{text}" if text.isidentifier() else f"({text.removesuffix('()')})"
        case Kind.INDEX | Kind.ITEM:
            return f"[{graph.payload(edge) if graph.payload(edge) < PAYLOAD_MAX else '?'}]"
        case Kind.KEY:
            return f"[{text!r}]"
        case Kind.KEY_LITERAL:
            return f"[{text}]"
        case Kind.KEY_OBJECT:
            has_key = edge > 0 and graph.names[edge - 1] == DICT_KEY
            return f"[<{type_name(heap, graph.indices[edge - 1]) if has_key else 'key'}>]"
        case Kind.MEMBER:
            return "(key)" if graph.names[edge] == DICT_KEY else "(element)"
        case Kind.INTERNAL:
            return f"({text or 'internal'})"
        case _:
            return text or "(cell)"


def principal_edge(heap: Heap, step: Sequence[int]) -> int:
    """The edge that dropping the step removes."""
    return next((edge for edge in reversed(step) if heap.graph.is_kind(edge, DROPPABLE)), step[-1])


def step_name(heap: Heap, step: Sequence[int]) -> str:
    """The name of one reference, which may be several edges with plumbing between them."""
    graph = heap.graph
    edge = principal_edge(heap, step)
    name, text = _edge_name(heap, edge), edge_text(heap, edge)
    at = step.index(edge)
    before = step[at - 1] if at else None
    if before is not None and graph.kind(edge) == Kind.KEY:
        namespace = edge_text(heap, before)
        if graph.kind(before) == Kind.PARTS and text.isdecimal():
            name = f"[{text}]"
        elif namespace in ("locals()", "__globals__") or not text.isidentifier():
            name = (namespace if namespace == "locals()" else _edge_name(heap, before)) + name
        else:
            name = text if namespace == "f_globals" else f".{text}"
    elif edge != step[-1] and edge_text(heap, step[-1]):
        name += f" {_edge_name(heap, step[-1])}"
    return printable(name, NAME_WIDTH)
