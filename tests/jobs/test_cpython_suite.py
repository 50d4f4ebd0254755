"""CPython's own tests of what heapgraph comes near give the same results under `run`."""

import importlib.util
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
from job_support import reasons

MODULES = [
    "signal",
    "threading",
    "thread",
    "selectors",
    "fcntl",
    "resource",
    "mmap",
    "atexit",
    "subprocess",
]

pytestmark = [
    pytest.mark.slow,
    pytest.mark.long,
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux"),
]


def outcomes(directory, module, *prefix):
    """Run a module of CPython's tests. Returns the status, each test's outcome, and the output."""
    directory.mkdir()
    suite = ["-m", "test", "-W", "--junit-xml", directory / "found.xml", f"test_{module}"]
    result = subprocess.run(
        [sys.executable, *prefix, *suite],
        cwd=directory,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=900,
    )
    assert (directory / "found.xml").exists(), result.stdout
    found = {
        case.get("name"): sorted({part.tag for part in case} - {"system-out", "system-err"})
        for case in ElementTree.parse(directory / "found.xml").iter("testcase")
    }
    return result.returncode, found, result.stdout


@pytest.mark.parametrize("module", MODULES)
def test_the_results_are_those_of_plain_python(tmp_path, module):
    if not (importlib.util.find_spec("test") and importlib.util.find_spec(f"test.test_{module}")):
        pytest.skip("needs CPython's test package")
    run = "-m", "heapgraph", "run", "--interval", "0.5", "--keep", "2"
    with ThreadPoolExecutor() as pool:  # they mostly sleep
        plain = pool.submit(outcomes, tmp_path / "plain", module)
        status, found, output = outcomes(tmp_path / "run", module, *run)
    assert len(found) > 1 and (status, found) == plain.result()[:2], output
    assert "could not" not in output and "exit" in reasons(tmp_path / "run")
