"""The public cycle watchers, which replace the three functions of torch.utils.viz._cycles."""

import importlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from heapgraph._devices import checked_device_name
from heapgraph._guard import guarded
from heapgraph._wording import counted
from heapgraph.render.phrases import cycles_alike
from heapgraph.results.cycle import CycleCensus
from heapgraph.watch.log import SafeCallback, logger
from heapgraph.watch.registry import WATCHERS, Watch
from heapgraph.watch.tensor_cycles import TensorCycleWatcher

MAX_CYCLES_LOGGED = 5
Page = Callable[[CycleCensus], str]


def _require_callable(function: object, name: str) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be callable, not a {type(function).__name__}")


def _watch_cycles(
    report: Callable[[CycleCensus, Page], object], device: object, min_bytes: int
) -> Watch:
    """Check the options, and register a watcher that calls `report` for new tensor cycles."""
    name = checked_device_name(device)
    if isinstance(min_bytes, bool) or not isinstance(min_bytes, int | float):
        raise TypeError(f"min_bytes must be a number, not a {type(min_bytes).__name__}")
    if not min_bytes >= 0:
        raise ValueError(f"min_bytes must be 0 or more, not {min_bytes}")

    # Now, because a collection can start in the middle of another import.
    from heapgraph.render.html.cycles import cycle_page

    for module in ("heapgraph.render.text.dispatch", "heapgraph.render.text.cycles"):
        importlib.import_module(module)
    for module in ("networkx", "pygraphviz"):
        with suppress(ImportError):
            importlib.import_module(module)

    cycles = TensorCycleWatcher(lambda found: report(found, cycle_page), name, min_bytes)
    return WATCHERS.add(SafeCallback(cycles, "The cycle watcher", is_users=False), cycles)


def _write_temporary_html(page: str) -> str:
    descriptor, path = tempfile.mkstemp(prefix="heapgraph-cycle-", suffix=".html")
    try:
        with open(descriptor, "w", encoding="utf-8", errors="backslashreplace") as stream:
            stream.write(page)
    except BaseException:
        os.unlink(path)
        raise
    return path


def _log_cycle_warning(cycles: CycleCensus, make_page: Page) -> None:
    shown = cycles.kinds[:MAX_CYCLES_LOGGED]
    parts = [f"{kind.largest}\n{cycles_alike(kind)}".rstrip() for kind in shown]
    if more := cycles.cycles - sum(kind.cycles for kind in shown):
        parts.append(f"... and {counted(more, 'more cycle')}")
    try:
        picture = f"Picture: {_write_temporary_html(make_page(cycles))}"
    except Exception as error:  # the warning matters more
        picture = f"The picture could not be saved: {error}"
    logger.warning(
        "Tensors stayed in memory until a garbage collection.\n%s\n%s", "\n\n".join(parts), picture
    )


@guarded
def warn_tensor_cycles(*, device: object = None, min_bytes: int = 0) -> Watch:
    """Log a warning when the collector is about to free tensors that only a cycle held.

    Each cycle is reported once, if it holds at least `min_bytes` on `device`; after that it is
    counted. Returns a function that removes the watcher.
    """
    return _watch_cycles(_log_cycle_warning, device, min_bytes)


@guarded
def observe_tensor_cycles(
    callback: Callable[[str], object], *, device: object = None, min_bytes: int = 0
) -> Watch:
    """Call `callback` with an HTML page that shows each new garbage cycle that holds tensors.

    The options and the result are those of `warn_tensor_cycles`.
    """
    _require_callable(callback, "callback")
    deliver = SafeCallback(callback, "The callback of observe_tensor_cycles()")
    return _watch_cycles(lambda cycles, make_page: deliver(make_page(cycles)), device, min_bytes)


@guarded
def observe_garbage(observer: Callable[[list[Any]], object]) -> Watch:
    """Before each collection that will find garbage, hand `observer` the list of those objects.

    They are intact: no finalizer has run. Those that it does not keep are freed when it returns.
    Returns a function that removes the observer.
    """
    _require_callable(observer, "observer")
    return WATCHERS.add(SafeCallback(observer, "The observer of observe_garbage()"), None)
