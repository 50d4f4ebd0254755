"""Runs the tests on each supported Python and torch: `matrix.py [NAME ...] [-- PYTEST ARGS]`.

The environments are kept in .envs, and each tests an installed build of this checkout. With
`--prepare` they are only made ready. The long tests are left out, unless the arguments have a `-m`.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENTS = Path(os.environ.get("HEAPGRAPH_ENVS", ROOT / ".envs")).resolve()
SOURCES = ["csrc", "heapgraph", "_heapgraph_pytest.py", "setup.py", "pyproject.toml"]
SOURCES += ["LICENSE", "MANIFEST.in", "README.md"]
BUILT = shutil.ignore_patterns("__pycache__", "*.so")


class Pair(NamedTuple):
    """A Python, as a version from conda-forge or as a path, and what conda-forge and pip add."""

    python: str
    conda: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()


PAIRS = {
    "3.11": Pair("3.11", pip=("torch==2.13.0",)),
    "3.12": Pair("3.12", conda=("pytorch-cpu=2.8.0",)),
    "3.13": Pair("3.13", conda=("pytorch-cpu=2.14.1",)),
    "3.14": Pair("3.14", conda=("pytorch-cpu=2.10.0",)),
    "3.15": Pair("3.15"),
}
ON_REQUEST = {
    "3.12-bare": Pair("3.12"),
    "3.13-bare": Pair("3.13"),
    "debian": Pair("/usr/bin/python3", pip=("torch==2.13.0",)),  # not position-independent
}
KNOWN = PAIRS | ON_REQUEST


def create(prefix: Path, pair: Pair) -> None:
    if os.path.isabs(pair.python):
        subprocess.run([pair.python, "-m", "venv", "--without-pip", prefix], check=True)
        ours = Path(sysconfig.get_path("purelib"))
        theirs = prefix / "lib" / ours.parent.name / "site-packages"
        if theirs.exists():  # the same minor version, so it can use this environment's torch
            (theirs / "shared.pth").write_text(f"{ours}\n")
    elif shutil.which("micromamba"):
        command = ["micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge"]
        subprocess.run([*command, f"python={pair.python}", "pip", *pair.conda], check=True)
    else:
        sys.exit("the version matrix needs micromamba on PATH")


def copy_sources(folder: Path) -> str:
    """Returns a digest of them, and of the compiler's flags."""
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=BUILT)
        else:
            shutil.copy2(ROOT / name, folder / name)
    digest = hashlib.sha256(os.environ.get("CFLAGS", "").encode())
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        digest.update(bytes(path.relative_to(folder)) + path.read_bytes())
    return digest.hexdigest()


def prepare(name: str) -> Path:
    """Builds in a copy, since two Pythons of one minor version would share their objects."""
    prefix, pair = ENVIRONMENTS / name, KNOWN[name]
    python, stamp = prefix / "bin" / "python", prefix / "installed"
    if not python.exists():
        create(prefix, pair)
    with tempfile.TemporaryDirectory() as copy:
        digest = copy_sources(Path(copy))
        if not stamp.exists() or stamp.read_text() != digest:
            if (translated := ROOT / "build" / "cython").exists():  # the same for every Python
                shutil.copytree(translated, Path(copy, "build", "cython"))
            pip = [sys.executable, "-m", "pip", "--python", python, "install", "-q"]
            wanted = ["--group", "test", *pair.pip, ".[html]"]
            subprocess.run([*pip, "--root-user-action=ignore", *wanted], cwd=copy, check=True)
            stamp.write_text(digest)
    return python


def passes(python: Path, options: list[str]) -> bool:
    # Tools that only the main environment has may be missing here, even in CI.
    environment = {name: value for name, value in os.environ.items() if name != "CI"}
    pytest = [python, "-m", "pytest", "-q", "-n", "2", "--dist", "loadgroup", "-m", "not long"]
    # Not from the root, where the checkout would hide the installed package.
    return not subprocess.run([*pytest, *options], cwd=ROOT / "tests", env=environment).returncode


def main(arguments: list[str]) -> int:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    names = [name for name in arguments[:split] if name != "--prepare"] or list(PAIRS)
    if unknown := set(names) - set(KNOWN):
        sys.exit(f"no environment {min(unknown)}; choose from {', '.join(KNOWN)}")
    failed = []
    for name in names:
        print(f"== Python {name}", *KNOWN[name].conda, *KNOWN[name].pip, flush=True)
        python = prepare(name)
        if "--prepare" not in arguments and not passes(python, arguments[split + 1 :]):
            failed.append(name)
    if failed:
        print(f"Failed on Python {', '.join(failed)}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
