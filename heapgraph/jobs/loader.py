"""Imports the rest of heapgraph, and numpy, where `run` or `attach` has loaded only a part.

That is normally in a forked child, so that the job never has those modules. The job's own ways of
importing are set aside meanwhile: they are its code, and it may have a `random.py` of its own.
"""

from __future__ import annotations

import builtins
import os
import sys

from heapgraph import _guard
from heapgraph._failures import PACKAGE
from heapgraph._guard import Hidden
from heapgraph.system import _process
from heapgraph.system.cpython import (
    bootstrap,
    bootstrap_external,
    forget_import_locks,
    is_being_imported,
    plain_path_hook,
    silence_warnings,
)
from heapgraph.system.introspect import namespace_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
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
    names = [name for name in list(sys.modules) if type(name) is str and name.startswith(PACKAGE)]
    return not any(is_being_imported(sys.modules.get(name)) for name in ("numpy", *names))


def is_loaded() -> bool:
    """Return whether the job has imported this very heapgraph, and not just an empty package."""
    is_whole = "__file__" in namespace_of(sys.modules.get(PACKAGE))
    return is_whole and sys.modules.get(_guard.__name__) is _guard


def _is_standard_library(folder: str) -> bool:
    is_inside = folder.startswith(STANDARD_LIBRARY) or "lib-dynload" in folder
    return is_inside and "-packages" not in folder


def _names_to_set_aside(packages: Sequence[str]) -> list[str]:
    """List the loaded modules of some packages, and any that would shadow or break our imports."""
    names = [name for name in list(sys.modules) if type(name) is str]
    unfit = set(packages)
    for name in names:
        if name.partition(".")[0] in sys.stdlib_module_names:
            module = sys.modules.get(name)
            path = namespace_of(module).get("__file__")
            is_foreign = "." not in name and type(path) is str and not _is_standard_library(path)
            if module is None or is_foreign or is_being_imported(module):
                unfit.add(name)
    prefixes = tuple(f"{name}." for name in unfit)
    return [name for name in names if name in unfit or name.startswith(prefixes)]


def _import_heapgraph() -> None:
    spec = bootstrap_external.spec_from_file_location(PACKAGE, os.path.join(FOLDER, "__init__.py"))
    package = sys.modules[PACKAGE] = bootstrap.module_from_spec(spec)
    spec.loader.exec_module(package)


class OwnImports(Hidden):
    """Sets the job's ways of importing aside for a block, which may import `packages` anew."""

    def __init__(
        self, packages: Sequence[str], path: list[str], finders: list[Any], hooks: list[Any]
    ) -> None:
        self._packages = packages
        self._settings: dict[str, Any] = {"path": path, "meta_path": [*finders, *FINDERS]}
        self._settings |= {"path_hooks": hooks, "path_importer_cache": {}}

    def __enter__(self) -> None:
        self._theirs = {name: sys.modules.pop(name) for name in _names_to_set_aside(self._packages)}
        self._usual = {name: getattr(sys, name) for name in self._settings}
        self._usual_import, builtins.__import__ = builtins.__import__, _import
        vars(sys).update(self._settings)

    def __exit__(self, *exception: object) -> None:
        builtins.__import__ = self._usual_import
        vars(sys).update(self._usual)
        for name, module in self._theirs.items():
            if name.partition(".")[0] not in self._packages:
                sys.modules[name] = module


def load(module: str) -> Any:
    """Return a module of heapgraph's, importing it with the job's import hooks set aside."""
    if not (has_package := is_loaded()) or module not in sys.modules:
        path = sorted(search_path, key=lambda folder: not _is_standard_library(folder))
        with OwnImports([] if has_package else [PACKAGE], path, [], _path_hooks):
            if not has_package:
                _import_heapgraph()
            __import__(module)
    return sys.modules[module]


def _prepare_child() -> None:
    for name in THREAD_COUNTS:
        os.putenv(name, "1")
    forget_import_locks()
    silence_warnings()


def imports_for_attach(finder: object, packages: Sequence[str] = ()) -> OwnImports:
    """Let an attach's child import from `finder` and the standard library, and nowhere else."""
    _prepare_child()
    path = [STANDARD_LIBRARY, os.path.join(STANDARD_LIBRARY, "lib-dynload")]
    path += filter(_is_standard_library, search_path)
    return OwnImports(packages, path, [finder], [plain_path_hook()])


def load_in_child(module: str) -> Any:
    """Import and return a module in a child, keeping the new objects apart from the job's."""
    if is_loaded() and module in sys.modules:
        return sys.modules[module]
    _prepare_child()
    _process.open_region()
    try:
        return load(module)
    finally:
        _process.close_region()
