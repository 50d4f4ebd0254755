"""Runs the tests of tests/cuda: `cuda.py standin|hardware [PYTEST ARGS]`.

`standin` preloads a stand-in driver under this Python's CUDA build of torch, and tests the modules
that are built in place. `hardware` first builds those, with what is installed and no network.
`cuda.py python [ARGS]` runs this Python over the stand-in instead.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TESTS = ROOT / "tests" / "cuda"
NO_TESTS = 5  # pytest's status
LIBRARIES = {
    "libcuda.so.1": ["driver.c", "no_ops.c"],
    "libnvidia-ml.so.1": ["nvml.c"],
    "libnccl-standin.so": ["nccl.c"],
}


def build_standin() -> dict[str, str]:
    """Returns the variables that put it in the driver's place."""
    folder, sources = ROOT / "build" / "standin", TESTS / "standin"
    folder.mkdir(parents=True, exist_ok=True)
    package = importlib.util.find_spec("nvidia")
    if package is None or not package.submodule_search_locations:
        sys.exit("the stand-in needs the CUDA build of torch; `make test-cuda` installs it")
    headers = Path(next(iter(package.submodule_search_locations)), "cu13", "include")
    for name, files in LIBRARIES.items():
        flags = ["-std=gnu2x", "-shared", "-fPIC", "-O1", f"-I{headers}", f"-Wl,-soname,{name}"]
        subprocess.run(["cc", *flags, *files, "-o", folder / name], cwd=sources, check=True)
    return {
        "LD_PRELOAD": str(folder / "libcuda.so.1"),
        "LD_LIBRARY_PATH": str(folder),
        "HEAPGRAPH_CUDA": "standin",
    }


def build_in_place() -> dict[str, str]:
    """Without pyproject.toml, which the setuptools of a GPU's image may be too old to read."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("setup.py", "csrc", "heapgraph"):
            Path(folder, name).symlink_to(ROOT / name)
        build = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
        subprocess.run(build, cwd=folder, check=True)
    return {"HEAPGRAPH_CUDA": "hardware"}


def main(arguments: list[str]) -> int:
    builds = {"standin": build_standin, "python": build_standin, "hardware": build_in_place}
    if not arguments or arguments[0] not in builds:
        sys.exit(__doc__)
    environment = os.environ | builds[arguments[0]]() | {"PYTHONPATH": str(ROOT)}
    if arguments[0] == "python":
        os.execve(sys.executable, [sys.executable, *arguments[1:]], environment)
    # The conftest.py above these tests needs hypothesis, which they do not.
    pytest = [sys.executable, "-m", "pytest", "-q", f"--confcutdir={TESTS}", str(TESTS)]
    passes = [[]]
    if arguments[0] == "hardware" and importlib.util.find_spec("xdist"):
        # Most of a test's time is torch's start, but the ledger's tests need the GPU to themselves.
        passes = [["-m", "alone"], ["-m", "not alone", "-n", "auto", "--maxprocesses", "8"]]
    commands = ([*pytest, *options, *arguments[1:]] for options in passes)
    statuses = {subprocess.run(each, cwd=ROOT, env=environment).returncode for each in commands}
    return max(statuses - {NO_TESTS}, default=NO_TESTS)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
