"""Decides which nodes are roots, and whose code each belongs to."""

import os
import signal
import sys
import threading
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from heapgraph._failures import PACKAGE
from heapgraph._guard import Hidden
from heapgraph.capture.builder import GraphBuilder
from heapgraph.capture.walked import node_of
from heapgraph.graph.schema import ROOT_MASK, DescriptorColumn, Flag, FrameColumn, Kind, Root, Trait
from heapgraph.graph.tables import table
from heapgraph.system import _process
from heapgraph.system.cpython import signal_module, thread_names
from heapgraph.system.introspect import is_a, namespace_of

STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
OWN_FOLDER = sys.modules[PACKAGE].__path__[0] + os.sep
SIGNALS = {member.value: member.name for member in signal.Signals}


class Authorship(NamedTuple):
    """Which of a process's code is the user's, and which is installed."""

    users_packages: frozenset[str]  # top-level ones
    modules: dict[str, str]  # the name of each, by its file
    libraries: list[str]
    caller: int  # the frame that asked for the snapshot


def hidden_classes() -> list[type]:
    """List `Hidden`, and that of any other heapgraph, which the target of an attach may have."""
    alike = (each for each in object.__subclasses__() if type(each) is type)
    names = Hidden.__module__, Hidden.__name__
    return [each for each in alike if (vars(each).get("__module__"), each.__name__) == names]


def is_installed_file(path: str) -> bool:
    return "site-packages" in path or "dist-packages" in path


def is_users_file(path: str) -> bool:
    """Return whether a source file is outside site-packages, the standard library and heapgraph."""
    return not is_installed_file(path) and not path.startswith((STANDARD_LIBRARY, OWN_FOLDER))


def _is_users_module(name: str, namespace: dict[str, Any]) -> bool:
    path = dict.get(namespace, "__file__")
    is_users = type(path) is str and is_users_file(path) and name.partition(".")[0] != PACKAGE
    # multiprocessing gives the main module a second name.
    return is_users or name in ("__main__", "__mp_main__")


def mark_modules_and_frames(builder: GraphBuilder) -> Authorship:
    """Mark each module and running frame as a root of the user's or of a library's."""
    modules = [
        (name, module, namespace_of(module))
        for name, module in list(sys.modules.items())
        if type(name) is str and is_a(module, ModuleType)
    ]
    users = [_is_users_module(name, namespace) for name, _, namespace in modules]
    graph, flags = builder.view(), builder["flags"]
    nodes = graph.nodes_at(id(module) for _, module, _ in modules)
    found = (nodes >= 0) & graph.has_trait(nodes, Trait.MODULE)
    kinds = np.where(users, Root.USER_MODULE, Root.LIBRARY_MODULE).astype(np.uint8)
    flags[nodes[found]] = flags[nodes[found]] & ~np.uint8(ROOT_MASK) | kinds[found]

    packages: dict[bool, set[str]] = {True: set(), False: set()}
    library_code, files = {}, dict[str, str]()
    for (name, _, namespace), is_users in zip(modules, users, strict=True):
        package = name.partition(".")[0]
        packages[is_users].add(package)
        if not is_users:
            library_code[id(namespace)] = package
        if type(path := dict.get(namespace, "__file__")) is str:
            own_name = dict.get(namespace, "__name__")
            files[path] = own_name if type(own_name) is str else name

    names, this_thread, caller, rows = thread_names(), threading.get_ident(), -1, []
    for node, thread, namespace_address in builder["frames"].tolist():
        thread %= 2**64
        rows.append((node, builder.text(names.get(thread) or str(thread))))
        if not namespace_address:
            continue
        if library_code.get(namespace_address) == PACKAGE:
            flags[node] = Flag.HIDDEN
            continue
        flags[node] = Root.LIBRARY_FRAME if namespace_address in library_code else Root.USER_FRAME
        if caller < 0 and thread == this_thread:
            caller = node
    builder.tables["frames"] = table(rows, FrameColumn)
    libraries = sorted(packages[False] - packages[True])
    return Authorship(frozenset(packages[True]), files, libraries, caller)


def hide_own_imports(builder: GraphBuilder) -> None:
    """Hide the objects that a child has made by importing heapgraph, which the job never had."""
    start, end = _process.region()
    if start < end:
        addresses = builder.view().addresses(np.arange(builder.node_count))
        nodes = np.flatnonzero((start <= addresses) & (addresses < end))
        builder["flags"][nodes] = Flag.HIDDEN
        builder.redescribe(nodes, DescriptorColumn.SIZE, np.zeros(len(nodes), np.int64))


def link_signal_handlers(builder: GraphBuilder) -> None:
    """Add edges from the interpreter to the signal handlers, which no traverse reports."""
    graph = builder.view()
    for number, name in SIGNALS.items():
        handler = signal_module.getsignal(number)  # `signal.getsignal` can hash the handler
        node = node_of(graph, handler) if callable(handler) else -1
        if node >= 0 and builder.claim(node):
            edge_name = builder.name(Kind.INTERNAL, f"{name} handler")
            builder.add_edges(np.array([graph.object_count]), np.array([node]), edge_name)


def mark_native_roots(builder: GraphBuilder) -> None:
    """Mark as a native root each object that has references which nobody has found.

    A count that was overdrawn means that some traverse reports too much. Nothing can then be
    concluded about the object, so it is a root too, and is never promised to be freed.
    """
    flags = builder["flags"]
    held = np.flatnonzero(builder["external"] != 0)
    flags[held[flags[held] & (ROOT_MASK | Flag.HIDDEN) == 0]] |= np.uint8(Root.NATIVE)
