"""Decides which nodes are roots, and whose code each belongs to."""

import os
import signal
import sys
import threading
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from heapgraph._failures import PACKAGE
from heapgraph.capture import _walker
from heapgraph.capture.builder import GraphBuilder
from heapgraph.capture.findings import table
from heapgraph.capture.walked import is_a, node_of
from heapgraph.graph.schema import ROOT_MASK, DescriptorColumn, Flag, Kind, Root, Trait

STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
SIGNALS = {member.value: member.name for member in signal.Signals}
get_handler = sys.modules["_signal"].getsignal  # `signal.getsignal` can hash the handler
_namespace_of = vars(ModuleType)["__dict__"].__get__  # does not wake a lazy module


class Authors(NamedTuple):
    """Whose code a process runs."""

    users_packages: frozenset[str]  # top-level ones
    users_files: dict[str, str]  # each one's module
    libraries: list[str]
    caller: int  # the frame that asked for the snapshot


def is_users_file(path: str) -> bool:
    is_installed = "site-packages" in path or "dist-packages" in path
    return not is_installed and not path.startswith((STANDARD_LIBRARY, OWN_FOLDER))


def _is_users(name: str, namespace: dict[str, Any]) -> bool:
    path = dict.get(namespace, "__file__")
    is_users = type(path) is str and is_users_file(path) and name.partition(".")[0] != PACKAGE
    # multiprocessing gives the main module a second name.
    return is_users or name in ("__main__", "__mp_main__")


def thread_names() -> dict[int, str]:
    """Name the threads by their idents, reading past any __getattribute__ of a subclass."""
    names = {}
    for ident, thread in list(vars(threading)["_active"].items()):
        try:
            name = object.__getattribute__(thread, "_name")
        except AttributeError:
            continue
        if type(name) is str:
            names[ident] = name
    # The program may not have imported `threading`.
    return {_walker.main_thread_ident(): "MainThread"} | names


def mark_modules_and_frames(builder: GraphBuilder) -> Authors:
    """Flag them as the roots that they are: the user's, or a library's."""
    modules = [
        (name, module, _namespace_of(module))
        for name, module in list(sys.modules.items())
        if type(name) is str and is_a(module, ModuleType)
    ]
    modules = [entry for entry in modules if entry[2] is not None]
    users = [_is_users(name, namespace) for name, _, namespace in modules]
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
        elif type(path := dict.get(namespace, "__file__")) is str:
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
    builder.frames = table(rows, 2)
    libraries = sorted(packages[False] - packages[True])
    return Authors(frozenset(packages[True]), files, libraries, caller)


def hide_own_imports(builder: GraphBuilder) -> None:
    """Hide the objects that a child has made by importing heapgraph, which the job never had."""
    start, end = _walker.region()
    if start < end:
        addresses = builder.view().addresses(np.arange(builder.node_count))
        nodes = np.flatnonzero((start <= addresses) & (addresses < end))
        builder["flags"][nodes] = Flag.HIDDEN
        builder.redescribe(nodes, DescriptorColumn.SIZE, np.zeros(len(nodes), np.int64))


def link_signal_handlers(builder: GraphBuilder) -> None:
    """The interpreter keeps them in a table that no traverse reports."""
    graph = builder.view()
    for number, name in SIGNALS.items():
        handler = get_handler(number)
        node = node_of(graph, handler) if callable(handler) else -1
        if node >= 0 and builder.claim(node):
            edge_name = builder.name(Kind.INTERNAL, f"{name} handler")
            builder.add_edges(np.array([graph.object_count]), np.array([node]), edge_name)


def mark_native_roots(builder: GraphBuilder) -> None:
    """What has references that were not found is held from outside.

    A count that was overdrawn means that some traverse reports too much. Nothing can then be
    concluded about the object, so it is a root too, and is never promised to be freed.
    """
    flags = builder["flags"]
    held = np.flatnonzero(builder["external"] != 0)
    flags[held[flags[held] & (ROOT_MASK | Flag.HIDDEN) == 0]] |= np.uint8(Root.NATIVE)
