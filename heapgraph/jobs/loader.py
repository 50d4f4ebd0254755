"""Imports the rest of heapgraph, and numpy, where a job has only the part that `run` has loaded.

That is normally in a forked child, so that the job never has those modules. The job's own ways of
importing are set aside meanwhile: they are its code, and it may have a `random.py` of its own.
"""

from __future__ import annotations

import builtins
import os
import sys

from heapgraph import _guard
from heapgraph._failures import PACKAGE
from heapgraph.system import _process
from heapgraph.system.cpython import (
    bootstrap,
    bootstrap_external,
    forget_import_locks,
    is_being_imported,
    silence_warnings,
)
from heapgraph.system.introspect import namespace_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FOLDER = os.path.dirname(os.path.dirname(__file__))
STANDARD_LIBRARY = os.path.dirname(os.__file__)
FINDERS = (bootstrap.BuiltinImporter, bootstrap.FrozenImporter, bootstrap_external.PathFinder)
THREAD_COUNTS = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS")

# How this process imported before any of the job's code had run.
_import = builtins.__import__
_path_hooks = list(sys.path_hooks)
search_path = [folder for folder in sys.path if type(folder) is str and os.path.isabs(folder)]


def can_load() -> bool:
    """Return False while the job is importing numpy or heapgraph, which cannot be loaded twice."""
    return not any(is_being_imported(sys.modules.get(name)) for name in ("numpy", PACKAGE))


def is_loaded() -> bool:
    """Return whether the job has imported this very heapgraph."""
    return PACKAGE in sys.modules and sys.modules.get(_guard.__name__) is _guard


def _is_standard_library(folder: str) -> bool:
    is_inside = folder.startswith(STANDARD_LIBRARY) or "lib-dynload" in folder
    return is_inside and "-packages" not in folder


def _names_to_set_aside() -> list[str]:
    """List the loaded modules that would shadow or break those that heapgraph imports."""
    names = [name for name in list(sys.modules) if type(name) is str]
    unfit = {PACKAGE}
    for name in names:
        if name.partition(".")[0] in sys.stdlib_module_names:
            module = sys.modules.get(name)
            path = namespace_of(module).get("__file__")
            is_foreign = "." not in name and type(path) is str and not _is_standard_library(path)
            if module is None or is_foreign or is_being_imported(module):
                unfit.add(name)
    prefixes = tuple(f"{name}." for name in unfit)
    return [name for name in names if name in unfit or name.startswith(prefixes)]


def _import_heapgraph() -> Any:
    spec = bootstrap_external.spec_from_file_location(PACKAGE, os.path.join(FOLDER, "__init__.py"))
    package = sys.modules[PACKAGE] = bootstrap.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def load() -> Any:
    """Return the heapgraph package, importing it with the job's import hooks set aside."""
    if is_loaded():
        return sys.modules[PACKAGE]
    theirs = {name: sys.modules.pop(name) for name in _names_to_set_aside()}
    ours = {
        "path": sorted(search_path, key=lambda folder: not _is_standard_library(folder)),
        "meta_path": list(FINDERS),
        "path_hooks": _path_hooks,
        "path_importer_cache": {},
    }
    usual, usual_import = {name: getattr(sys, name) for name in ours}, builtins.__import__
    vars(sys).update(ours)
    builtins.__import__ = _import
    try:
        return _import_heapgraph()
    finally:
        builtins.__import__ = usual_import
        vars(sys).update(usual)
        sys.modules.update({n: m for n, m in theirs.items() if n.partition(".")[0] != PACKAGE})


def load_in_child() -> Any:
    """Import and return heapgraph in a child, keeping the new objects apart from the job's."""
    if is_loaded():
        return sys.modules[PACKAGE]
    for name in THREAD_COUNTS:
        os.putenv(name, "1")
    forget_import_locks()
    silence_warnings()
    _process.open_region()
    try:
        return load()
    finally:
        _process.close_region()
