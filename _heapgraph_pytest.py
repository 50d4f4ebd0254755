"""heapgraph's pytest plugin. It stands outside the package so that, unused, it imports nothing."""

from __future__ import annotations

import itertools
import re
import sys
from pathlib import Path
from typing import Any

import pytest

MARKERS = {
    "no_leaks": "(device=None, allow=(), min_bytes=0): fail if the test leaves new storages behind",
    "assert_no_leak": (
        "(num_iters=100, increase_threshold_absolute_mb=10): run the test repeatedly, and fail if "
        "memory or objects accumulate"
    ),
}
OPTION = "--heapgraph-snapshots"
MAX_NAME_CHARACTERS = 150


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("heapgraph").addoption(
        OPTION, metavar="DIR", help="save the snapshot of each test that fails with a LeakError"
    )


def pytest_configure(config: pytest.Config) -> None:
    for name, description in MARKERS.items():
        config.addinivalue_line("markers", name + description)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """Wrap a marked test's body in its leak checks, leaving out the fixtures' set-up and end."""
    once, repeated = map(item.get_closest_marker, MARKERS)
    if once is None and repeated is None:
        return
    import heapgraph

    body = item.runtest

    def checked() -> None:
        __tracebackhide__ = True
        del item.runtest
        if once is not None:
            with heapgraph.no_leaks(*once.args, **once.kwargs):
                body()
        if repeated is not None:
            heapgraph.assert_no_leak(body, *repeated.args, **repeated.kwargs)

    item.runtest = checked  # type: ignore[method-assign]


def _unused_path(directory: Path, test: str) -> Path:
    stem = re.sub(r"[^\w.-]+", "_", test, flags=re.ASCII).strip("_.")[-MAX_NAME_CHARACTERS:]
    names = (f"{stem}{f'-{n}' if n > 1 else ''}.heapgraph" for n in itertools.count(1))
    return next(path for name in names if not (path := directory / name).exists())


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[Any]) -> None:
    """Save the snapshot of a test that failed with a LeakError, if the option asks for that."""
    leak_error = getattr(sys.modules.get("heapgraph.checks.error"), "LeakError", None)
    if call.excinfo is None or leak_error is None or not isinstance(call.excinfo.value, leak_error):
        return
    directory, snapshot = item.config.getoption(OPTION), vars(call.excinfo.value).get("snapshot")
    if not directory or snapshot is None:
        return
    try:
        directory = item.config.invocation_params.dir / Path(directory).expanduser()
        directory.mkdir(parents=True, exist_ok=True)
        path = _unused_path(directory, item.nodeid)
        snapshot.save(path)
        outcome = f"Snapshot saved to {path}"
    except OSError as error:
        outcome = f"The snapshot could not be saved: {error}"
    item.add_report_section(call.when, "heapgraph", outcome)
