"""Runs the tests on each supported Python and torch: `matrix.py [PYTHON ...] [-- PYTEST ARGS]`.

The environments come from conda-forge through micromamba, and are kept in .envs. Each tests an
installed build of this checkout. The long tests are left out, unless the arguments have `-m long`.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENTS = Path(os.environ.get("HEAPGRAPH_ENVS", ROOT / ".envs"))

# For each Python: what conda-forge adds, and what pip adds.
PAIRS: dict[str, tuple[list[str], list[str]]] = {
    "3.11": ([], ["torch==2.13.0"]),
    "3.12": (["pytorch-cpu=2.8.0"], []),
    "3.13": (["pytorch-cpu=2.14.1"], []),
    "3.14": (["pytorch-cpu=2.10.0"], []),
    "3.15": ([], []),
}


def prepare(version: str) -> Path:
    prefix, (conda, pip) = ENVIRONMENTS / version, PAIRS[version]
    python = prefix / "bin" / "python"
    if not python.exists():
        create = ["micromamba", "create", "-q", "-y", "-p", str(prefix), "-c", "conda-forge"]
        subprocess.run([*create, f"python={version}", "pip>=25.1", *conda], check=True)
    install = [str(python), "-m", "pip", "install", "-q", "--root-user-action=ignore"]
    subprocess.run([*install, "--group", "test", *pip, ".[html]"], cwd=ROOT, check=True)
    return python


def main(arguments: list[str]) -> int:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    versions, options = arguments[:split] or list(PAIRS), arguments[split + 1 :]
    if unknown := set(versions) - set(PAIRS):
        sys.exit(f"no pair for Python {min(unknown)}; choose from {', '.join(PAIRS)}")
    if not shutil.which("micromamba"):
        sys.exit("the version matrix needs micromamba on PATH")
    # Tools that only the main environment has may be missing here, even in CI.
    environment = {name: value for name, value in os.environ.items() if name != "CI"}
    failed = []
    for version in versions:
        print(f"== Python {version}", *PAIRS[version][0], *PAIRS[version][1], flush=True)
        pytest = [str(prepare(version)), "-m", "pytest", "-q", "-n", "2", "--dist", "loadgroup"]
        pytest += ["-m", "not long"]  # a later -m replaces it
        # Not from the root, where the checkout would hide the installed package.
        if subprocess.run([*pytest, *options], cwd=ROOT / "tests", env=environment).returncode:
            failed.append(version)
    print(f"Failed on Python {', '.join(failed)}" if failed else "All versions pass")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
