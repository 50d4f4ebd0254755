"""Finds the nodes that a printed path means: the reverse of `PathReader.expression`."""

import ast
import re

import numpy as np

from heapgraph._wording import printable, shorten
from heapgraph.analysis.index import naming
from heapgraph.analysis.index.heap import FRAMES, MODULES, Heap
from heapgraph.analysis.index.steps import step_ending_in
from heapgraph.analysis.index.tensors import are_parts
from heapgraph.analysis.paths.path import Path
from heapgraph.analysis.paths.reader import PathReader
from heapgraph.graph.errors import NotInSnapshotError
from heapgraph.graph.places import called, follow, steps_from
from heapgraph.graph.schema import (
    CPP_REFERENCE,
    DICT_KEY,
    ENTRIES,
    KIND_BITS,
    WITH_TEXT,
    Array,
    Kind,
    Root,
    Trait,
    kinds,
)
from heapgraph.graph.search import ids
from heapgraph.graph.sets import combined, distinct

STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
STEP = re.compile(
    rf"""\.(?P<attribute>\w+)
    | \[\s*(?:(?P<all>\*) | (?P<number>-?\d{{1,18}}) | (?P<string>{STRING}))\s*\]
    | (?P<other>\[(?:{STRING}|\[[^\]]*\]|[^\]'"])*\])
    | \s*>\s(?P<named>(?:{STRING}|\([^)]*\)|[^.\[>('"])+?)(?=[.\[]|\s>\s|$)""",
    re.VERBOSE,
)
IN_FUNCTION = re.compile(r"(?P<steps>.+) in (?P<function>[\w.<>]+)(?P<place> \(.*\))?")
POSITIONS = kinds(Kind.INDEX, Kind.ITEM)
MAX_COMPARED = 20_000  # references whose printed names are made, to find an unusual one


def nodes_at(heap: Heap, expression: str) -> Array:
    """Resolve a typed path to its nodes. There are several wherever a step or the start recurs."""
    nodes, rest, walked = _start(heap, expression.strip())
    while rest:
        if not (step := STEP.match(rest)):
            raise NotInSnapshotError(
                f"cannot read {_quoted(rest)} in the path: write it as an answer prints it, such "
                'as "__main__.trainer.history[3]", with nothing left out'
            )
        edges = _edges_of_step(heap, nodes, step)
        found = distinct(heap.graph.indices[edges])
        if not len(found := found[heap.visible[found]]):
            what = f"{printable(walked.lstrip(' >'))}, {naming.describe(heap, int(nodes[0]))},"
            raise NotInSnapshotError(f"{what} has no {_quoted(step[0].lstrip(' >'))}")
        nodes, rest, walked = found, rest[step.end() :], walked + step[0]
    return nodes


def frame_name(heap: Heap, frame: int) -> tuple[str, str]:
    """Return a frame's function and its " (file:line)", as a printed path has them."""
    function, file, line = heap.graph.position(frame)
    return naming.without_locals(printable(function)), printable(f" ({file}:{line})")


def _quoted(text: str) -> str:
    """Shorten text that the user typed, and put it in quotes for an error message."""
    return f'"{shorten(printable(text), 80)}"'


def _start(heap: Heap, expression: str) -> tuple[Array, str, str]:
    """Resolve the start of a typed path. Returns its roots, the rest, and the roots' name."""
    if expression.startswith("<") and (start := _unnamed_start(heap, expression)):
        return start
    if place := IN_FUNCTION.fullmatch(expression):
        frames = heap.roots_of(*FRAMES)
        is_wanted = [
            f".{function}".endswith(f".{place['function']}") and place["place"] in (None, where)
            for function, where in (frame_name(heap, frame) for frame in frames.tolist())
        ]
        if not len(frames := frames[np.array(is_wanted, bool)]):
            raise NotInSnapshotError(f"no function {_quoted(place['function'])} was running")
        return frames, f" > {place['steps']}", place["function"]
    head = re.match(r"[\w.-]*", expression)
    parts = head[0].split(".") if head else []
    main = heap.modules_named("__main__")
    # A script's variable hides a module of the same name, as it does in the script.
    variable = follow(heap.graph, main, parts[:1]) if parts else ids()
    is_hidden = len(variable) and heap.root[variable[0]] not in MODULES
    for length in range(0 if is_hidden else len(parts), 0, -1):
        if len(modules := heap.modules_named(name := ".".join(parts[:length]))):
            return modules, expression[len(name) :], name
    if len(variable):
        return main, f".{expression}", "__main__"
    frames = heap.roots_of(Root.USER_FRAME)
    if parts and len(follow(heap.graph, frames, parts[:1])):
        return frames, f" > {expression}", ""
    raise NotInSnapshotError(
        f"{_quoted(expression)} starts with no module, global or local variable of the snapshot"
    )


def _unnamed_start(heap: Heap, expression: str) -> tuple[Array, str, str] | None:
    """Resolve a start that Python cannot spell, such as `<garbage Node>`, to all like it."""
    graph = heap.graph
    roots = np.concatenate([heap.roots_of(Root.INTERPRETER, Root.NATIVE), heap.cycle_roots])
    roots = roots[heap.visible[roots]]
    is_labelled = graph.has_trait(roots, Trait.NATIVE_HOLDER)
    kinds_of_root = np.where(is_labelled, -1 - graph.descriptor[roots], graph.type_of(roots))
    keys = combined(kinds_of_root, heap.root[roots], heap.verdicts(roots))
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    names = [PathReader(heap, Path(root, ids())).expression() for root in roots[firsts].tolist()]
    if not (name := max(filter(expression.startswith, names), key=len, default="")):
        return None
    is_wanted = np.array([each == name for each in names])[which]
    return distinct(roots[is_wanted]), expression[len(name) :], name


def _edges_of_step(heap: Heap, nodes: Array, step: re.Match[str]) -> Array:
    """Find the edges out of `nodes` that one parsed step of a typed path names."""
    graph = heap.graph
    own, edges = graph.edges_of(nodes), steps_from(graph, nodes)
    if name := step["attribute"]:
        # A namespace, such as __globals__, is no step of its own, but a path may spell it.
        found = called(graph, own, [name], WITH_TEXT)
        return found if len(found) else called(graph, edges, [name])
    if step["all"]:
        entries = own[graph.is_kind(own, ENTRIES | POSITIONS) & (graph.names[own] != DICT_KEY)]
        return entries if len(entries) else _numbered_parts(heap, edges)
    if step["string"]:
        try:
            key = ast.literal_eval(step["string"])
        except (SyntaxError, ValueError):
            return ids()
        return called(graph, edges, [key], kinds(Kind.KEY), dotted=False)
    if number := step["number"]:
        positions = own[graph.is_kind(own, POSITIONS)]
        wanted = int(number) + (graph.length_of(heap.sources[positions]) if int(number) < 0 else 0)
        positions = positions[graph.names[positions] >> KIND_BITS == wanted]
        is_model = not graph.is_kind(own, ENTRIES).any()
        among = kinds(Kind.KEY_LITERAL, Kind.KEY) if is_model else kinds(Kind.KEY_LITERAL)
        return np.concatenate([positions, called(graph, edges, [number], among)])
    name = step["other"] or step["named"].strip()
    if len(found := called(graph, own, [name], WITH_TEXT)):
        return found
    among = kinds(Kind.KEY_LITERAL, Kind.KEY, Kind.CLOSURE)
    literal = called(graph, edges, [name, name[1:-1]], among)
    return literal if len(literal) else _printed_as(heap, edges[:MAX_COMPARED], name)


def _numbered_parts(heap: Heap, edges: Array) -> Array:
    """Keep those of a model's edges that lead to its submodules, as in a ModuleList."""
    is_model = heap.graph.has_trait(heap.graph.indices[edges], Trait.MODEL)
    found: Array = edges[are_parts(heap, edges) & is_model]
    return found


def _printed_as(heap: Heap, edges: Array, name: str) -> Array:
    """Keep the edges that a path would print as `name`."""

    def printed(edge: int) -> str:
        text = naming.step_name(heap, step_ending_in(heap, edge)).text
        return naming.type_name(heap, heap.graph.indices[edge]) if text == CPP_REFERENCE else text

    return ids(*(edge for edge in edges.tolist() if printed(edge) == name))
