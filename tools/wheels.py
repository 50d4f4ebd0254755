"""Builds manylinux wheels into dist/, and tries each as a user would: `wheels.py [VERSION ...]`.

conda-forge gives the Pythons, the compiler and the old glibc, so it needs micromamba and no
container. Each wheel is built from the sdist, for the newest patch release of its Python. It is
then tried on the first, with no compiler on PATH.
"""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from matrix import ENVIRONMENTS, ROOT, copy_sources

HOME, DIST = ENVIRONMENTS / "wheels", ROOT / "dist"
GLIBC = "2.28"  # as for torch's wheels
MACHINE = platform.machine()
CONDA_PLATFORM = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}[MACHINE]
FLAGS = os.environ.get("CFLAGS", "-O3 -fwrapv -DNDEBUG")
# For each version, its first release that heapgraph supports, and the oldest numpy built for it.
OLDEST = {
    "3.11": ("3.11.1", "numpy==1.23.2"),
    "3.12": ("3.12.0", "numpy==1.26.0"),
    "3.13": ("3.13.0", "numpy==2.1.0"),
    "3.14": ("3.14.0", "numpy==2.3.2"),
    "3.15": ("3.15.0", "numpy"),
}
JOB = """\
import atexit, sys, time, numpy
sys.addaudithook(lambda *_, hooked=numpy.ones(2**20): None)
atexit.register(len, numpy.ones(2**21))
outputs = []
print(flush=True)
for _ in range(int(sys.argv[1])):
    outputs.append(numpy.ones(2**13))
    time.sleep(0.01)
"""


def run(*command: object, status: int = 0, **options: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode != status:
        sys.exit(f"{' '.join(done.args)} gave {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def expect(text: str, *parts: str) -> None:
    if missing := [part for part in parts if part not in text]:
        sys.exit(f"{missing} is missing from:\n{text}")


def from_conda(name: str, *packages: str) -> Path:
    """Returns the `bin` folder of an environment, which is made only once."""
    if not (HOME / name / "conda-meta").exists():
        run("micromamba", "create", "-q", "-y", "-p", HOME / name, "-c", "conda-forge", *packages)
    return HOME / name / "bin"


def pip(python: Path, *arguments: object, **options: object) -> None:
    run(sys.executable, "-m", "pip", "--python", python, *arguments, **options)


def build(version: str, sdist: Path, scratch: Path) -> Path:
    """auditwheel refuses a wheel that needs a later glibc, or a library that a system may lack."""
    parts = f"gcc_impl_{CONDA_PLATFORM}=14", f"sysroot_{CONDA_PLATFORM}={GLIBC}"
    compiler = from_conda("compiler", *parts) / f"{MACHINE}-conda-linux-gnu-gcc"
    for specs in (HOME / "compiler").glob("lib/gcc/*/*/specs"):
        specs.unlink()  # which would have each module look for libraries in this folder
    variables = {"CC": str(compiler), "LDSHARED": f"{compiler} -shared", "CFLAGS": FLAGS}
    python = from_conda(version, f"python={version}") / "python"
    options = "--no-deps", "--no-cache-dir", "--wheel-dir", scratch / "built"
    pip(python, "wheel", *options, sdist, env=os.environ | variables)
    (built,) = (scratch / "built").iterdir()
    path = {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
    policy = "--plat", f"manylinux_{GLIBC.replace('.', '_')}_{MACHINE}", "--only-plat"
    run("auditwheel", "repair", *policy, "-w", scratch / "checked", built, env=os.environ | path)
    (wheel,) = (scratch / "checked").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        if leaky := [name for name in names if bytes(HOME) in archive.read(name)]:
            sys.exit(f"{leaky} name {HOME}")
    expect(" ".join(names), "heapgraph/py.typed", "heapgraph/capture/_walker.pyi")
    if sources := [name for name in names if name.endswith(".c")]:
        sys.exit(f"{wheel.name} has {sources}")
    return Path(shutil.copy(wheel, DIST))


def try_out(version: str, wheel: Path, scratch: Path) -> None:
    """Diagnose a job that the wheel starts, and attach to one that has only an old numpy."""
    release, numpy = OLDEST[version]
    python, tool, job = from_conda(release, f"python={release}") / "python", "tool", "job"
    clean = {"cwd": scratch, "env": {"PATH": str(scratch / tool / "bin"), "HOME": str(scratch)}}
    for name, requirement in ((tool, wheel), (job, numpy)):
        run(python, "-m", "venv", "--without-pip", scratch / name)
        pip(scratch / name / "bin/python", "install", "--only-binary", ":all:", requirement)
    (scratch / "job.py").write_text(JOB)
    expect(run("heapgraph", "diagnose", "job.py", 700, status=1, **clean), "job.py:7")
    if MACHINE != "x86_64":  # where a process can be attached to only from Python 3.14 on
        return
    command = [scratch / job / "bin/python", "job.py", "10000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **clean) as process:
        try:
            process.stdout.readline()
            file = run("heapgraph", "attach", process.pid, **clean).strip()
        finally:
            process.kill()
    expect(run("heapgraph", "summary", file, **clean), "atexit", "audit hooks", "outputs[*]")
    run("heapgraph", "report", file, "-o", "report.html", **clean)


def main(versions: list[str]) -> None:
    if unknown := set(versions) - set(OLDEST):
        sys.exit(f"no Python {min(unknown)}; choose from {', '.join(OLDEST)}")
    if not shutil.which("micromamba"):
        sys.exit("the wheels need micromamba on PATH")
    DIST.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "source")).mkdir()
        copy_sources(source)
        run(sys.executable, "-m", "build", "--sdist", "--no-isolation", source)
        (sdist,) = (source / "dist").iterdir()
        for version in versions or OLDEST:
            (scratch := Path(folder, version)).mkdir()
            wheel = build(version, sdist, scratch)
            try_out(version, wheel, scratch)
            print(wheel.relative_to(ROOT), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
