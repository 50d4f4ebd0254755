"""Names nodes and steps: as in the user's code, where there is such a spelling."""

from collections.abc import Sequence
from typing import NamedTuple

from heapgraph._wording import counted, format_size, printable
from heapgraph.analysis.index.heap import FRAMES, MODULES, Heap
from heapgraph.analysis.index.steps import principal_edge
from heapgraph.analysis.index.tensors import name_in_model
from heapgraph.graph.schema import DICT_KEY, PAYLOAD_MAX, WITH_TEXT, FrameColumn, Kind, Root, Trait
from heapgraph.graph.search import ids
from heapgraph.graph.sets import positions_in
from heapgraph.libraries.table import NativeHolder
from heapgraph.results.nodes import Description, Syntax

NAME_WIDTH = 120
SYNTAX_BY_START = {".": Syntax.ATTRIBUTE, "[": Syntax.SUBSCRIPT}


class StepName(NamedTuple):
    """How one reference is spelled."""

    text: str
    syntax: Syntax = Syntax.NONE


def without_locals(name: str) -> str:
    """Remove the `<locals>` parts from a qualified name."""
    return name.replace(".<locals>.", ".")


def type_name(heap: Heap, node: int) -> str:
    return printable(heap.graph.type_name(node).rpartition(".")[2])


def thread_name(heap: Heap, node: int) -> str | None:
    """Return the thread name of a running frame or of a thread's state, or else None."""
    frames = heap.graph.frames
    at = positions_in(frames[:, FrameColumn.NODE], ids(node))[0]
    return printable(heap.graph.string(frames[at, FrameColumn.THREAD])) if at >= 0 else None


def label(heap: Heap, node: int) -> str:
    """Return the text that tells a node from others of its type: size, length, name or thread."""
    graph, memory = heap.graph, heap.memory
    if memory.is_storage(node):
        return printable(f"{format_size(int(memory.extents(node)))} on {memory.device(node)}")
    if (length := int(graph.length_of(node))) >= 0:
        return counted(length, "item")
    text = printable(graph.label(node))
    return text or (node >= graph.object_count and thread_name(heap, node)) or ""


def known_holder(heap: Heap, name: str) -> NativeHolder | None:
    """Look up a C++ type or variable by name in the libraries' tables."""
    return next((each for each in heap.rules.native_holders if each.name.fullmatch(name)), None)


def native_name(heap: Heap, node: int) -> str:
    """Return the name of a C++ variable, or else of the object's type."""
    return heap.graph.label(node) or heap.graph.type_name(node)


def is_named_root(heap: Heap, node: int) -> bool:
    """Tell whether a native root is a named variable, or of a C++ type that has advice."""
    if heap.root[node] != Root.NATIVE or not heap.graph.has_trait(node, Trait.NATIVE_HOLDER):
        return False
    known = known_holder(heap, native_name(heap, node))
    return bool(heap.graph.label(node) or (known and known.advice))


def describe(heap: Heap, node: int) -> Description:
    """Describe a node by its type and label, with a function's place, or "a view" for a view."""
    graph = heap.graph
    kind, detail, is_amount = type_name(heap, node), label(heap, node), False
    if graph.has_trait(node, Trait.CLASS):
        kind = "class"
    elif graph.has_trait(node, Trait.NATIVE_HOLDER) and not detail:
        detail = f"({known.words})" if (known := known_holder(heap, kind)) else ""
    elif graph.has_trait(node, Trait.FUNCTION):
        for edge in graph.edges_of(ids(node)).tolist():
            if edge_text(heap, edge) == "__code__":
                detail += f" ({printable(graph.label(graph.indices[edge]))})"
    elif graph.length_of(node) >= 0 or heap.memory.is_storage(node):
        is_amount = True
    elif (tensor := heap.memory.tensor(node)) is not None and tensor.is_view:
        detail += ", a view"
    return Description(kind, without_locals(detail).rstrip(), is_amount)


def root_title(heap: Heap, node: int) -> str:
    """Return the heading for a path that starts at a node, such as "module train"."""
    root = heap.root[node]
    if root in MODULES:
        return f"module {label(heap, node)}"
    if root in FRAMES:
        return f"thread '{thread_name(heap, node)}', in {without_locals(label(heap, node))}"
    if is_named_root(heap, node):
        known = known_holder(heap, name := native_name(heap, node))
        name = printable(name)
        return f"{known.words} ({name})" if known else f"the {type_name(heap, node)} {name}"
    if root == Root.NATIVE:
        return f"an unknown native holder of {describe(heap, node)}"
    if root == Root.INTERPRETER and node < heap.graph.object_count:
        return f"the interpreter, which never frees {describe(heap, node)}"
    if root == Root.INTERPRETER:
        thread = thread_name(heap, node)
        return "the interpreter" if thread is None else f"the state of thread '{thread}'"
    return str(describe(heap, node))


def edge_text(heap: Heap, edge: int) -> str:
    """Return the attribute, key or variable name on an edge as it was captured, or ""."""
    graph = heap.graph
    return graph.string(graph.payload(edge)) if graph.is_kind(edge, WITH_TEXT) else ""


def _edge_name(heap: Heap, edge: int) -> StepName:
    """Spell one edge as code would, such as `.name`, `[3]` or `['key']`."""
    graph = heap.graph
    kind, text = graph.kind(edge), edge_text(heap, edge)
    match kind:
        case Kind.ATTRIBUTE | Kind.FIELD | Kind.PARTS:
            return _attribute(text if text.isidentifier() else f"__dict__[{text!r}]")
        case Kind.NAMESPACE if text.isidentifier():
            return _attribute(text)
        case Kind.NAMESPACE:
            return StepName(f"({text.removesuffix('()')})")
        case Kind.INDEX | Kind.ITEM:
            return _subscript(graph.payload(edge) if graph.payload(edge) < PAYLOAD_MAX else "?")
        case Kind.KEY:
            return _subscript(repr(text))
        case Kind.KEY_LITERAL:
            return _subscript(text)
        case Kind.KEY_OBJECT:
            if edge == 0 or graph.names[edge - 1] != DICT_KEY:
                return _subscript("<key>")
            key = int(graph.indices[edge - 1])
            name = name_in_model(heap, key) if graph.has_trait(key, Trait.TENSOR) else ""
            return _subscript("<" + f"{type_name(heap, key)} {name}".rstrip() + ">")
        case Kind.MEMBER:
            return StepName("(key)" if graph.names[edge] == DICT_KEY else "(element)")
        case Kind.INTERNAL:
            return StepName(f"({text or 'internal'})")
        case _:  # an adapter stores the name of a C++ reference as code spells it, such as ".grad"
            return StepName(text or "(cell)", SYNTAX_BY_START.get(text[:1], Syntax.NONE))


def _attribute(name: str) -> StepName:
    return StepName(f".{name}", Syntax.ATTRIBUTE)


def _subscript(key: object) -> StepName:
    return StepName(f"[{key}]", Syntax.SUBSCRIPT)


def step_name(heap: Heap, step: Sequence[int]) -> StepName:
    """Spell one reference as code would. It may be several edges, with plumbing between them."""
    return heap.remembered(("step", *step), lambda: _step_name(heap, step))


def _step_name(heap: Heap, step: Sequence[int]) -> StepName:
    graph = heap.graph
    edge = principal_edge(graph, step)
    (name, syntax), text = _edge_name(heap, edge), edge_text(heap, edge)
    at = step.index(edge)
    before = step[at - 1] if at else None
    if before is not None and graph.kind(edge) == Kind.KEY:
        namespace = edge_text(heap, before)
        if graph.kind(before) == Kind.PARTS and text.isdecimal():
            name, syntax = _subscript(text)
        elif namespace == "locals()":
            name, syntax = namespace + name, Syntax.NONE
        elif namespace == "__globals__" or not text.isidentifier():
            start, syntax = _edge_name(heap, before)
            name = start + name
        else:
            name, syntax = StepName(text) if namespace == "f_globals" else _attribute(text)
    elif edge != step[-1] and edge_text(heap, step[-1]):
        name += f" {_edge_name(heap, step[-1]).text}"
    return StepName(printable(name, NAME_WIDTH), syntax)
