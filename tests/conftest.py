import gc
import os
import re
import signal

import forking
import pytest
from hypothesis import HealthCheck, settings
from support import TESTS, run_program

from heapgraph.capture.resident.baseline import BASELINE

os.environ.setdefault("OMP_NUM_THREADS", "1")
# A shell's background job ignores SIGINT, and so would the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# These are about the process itself: its parent, its signals, its pages and its malloc.
ALWAYS_FRESH = (
    "jobs",
    "cli/test_run.py",
    "capture/resident",
    "capture/native",
    "capture/test_child.py",
    "capture/test_failures.py",
    "capture/test_native.py",
    "test_background.py",
)
# The reasons for a skip that no installation can cure. In CI, any other is a failure.
INEVITABLE = re.compile(
    r"needs Python 3\.\d+|this interpreter|the greenlet reports|use oneDNN|has no mimalloc"
)


def pytest_collection_modifyitems(items):
    """Runs last the tests that import torch._dynamo, which doubles each later snapshot's time."""
    items.sort(key=lambda item: item.get_closest_marker("dynamo") is not None)


def pytest_collection_finish():
    """Spares each of the tests' many collections a walk through the imported modules."""
    gc.collect()
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    is_listed = any(item.path.is_relative_to(TESTS / place) for place in ALWAYS_FRESH)
    forking.is_allowed = not is_listed and not item.get_closest_marker("fresh")


def forbid_skipping():
    report = yield
    if os.environ.get("CI") and report.skipped and not INEVITABLE.search(str(report.longrepr)):
        report.outcome, report.longrepr = "failed", f"CI may not skip this: {report.longrepr}"
    return report


pytest_runtest_makereport = pytest_make_collect_report = pytest.hookimpl(wrapper=True)(
    forbid_skipping
)


@pytest.fixture(autouse=True)
def no_earlier_snapshots():
    """What earlier tests added to malloc's blocks would make a test's first snapshot search."""
    BASELINE.least_excess = BASELINE.last = BASELINE.unweighed = None


@pytest.fixture
def thawed():
    """Lets the collector see the imported modules, for a test about the whole heap."""
    gc.unfreeze()
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture
def no_garbage():
    """What earlier tests left in cycles would count among the bytes that a collection frees."""
    while gc.collect():
        pass


@pytest.fixture
def through_api(monkeypatch):
    """Has torch read through its Python API, as a release that calibration fails on would be."""
    from heapgraph.adapters.torch.direct.calibration import CACHE, Calibration

    monkeypatch.setattr(CACHE, "calibration", Calibration(None))


@pytest.fixture
def program(request, tmp_path):
    """Runs a file of the `programs` folder beside the test, in a scratch directory."""

    def run(name, *arguments, **options):
        path = request.path.with_name("programs") / f"{name}.py"
        return run_program(path, *arguments, cwd=tmp_path, **options)

    return run
