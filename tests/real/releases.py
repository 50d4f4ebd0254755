"""Reads the cases, and installs the releases of libraries that they need.

    python tests/real/releases.py [buggy] [fixed]

A case is one file in `cases`, which imports its library only in `setup()`. It has:

    REPORT    a link to the library's own report of the leak
    BUGGY     the requirements of a release that leaks
    FIXED     those of the first that does not, or none
    HOLDER    names, of which one identifies the true holder
    FIX       the lines that store the reference, or that the library's fix changed
    setup(), step()

HOLDER and FIX are model-labelled. A case whose memory is native has no FIX.

Each release goes without its dependencies into a folder of its own, which is put in front of the
development environment. It is named site-packages, so that its code counts as installed.
"""

import runpy
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
CASES = {path.stem: path for path in sorted(HERE.glob("cases/*.py"))}
ENVIRONMENTS = HERE.parents[1] / ".envs" / "real"
INSTALLS_AT_ONCE = 3


def requirements(name, release):
    """The requirements of a case's "buggy" or "fixed" release."""
    return runpy.run_path(str(CASES[name]))[release.upper()]


def site_packages(name, release):
    return ENVIRONMENTS / f"{name}-{release}" / "site-packages"


def install(name, release):
    """Install a case's release, unless it has none or the same one is there already."""
    wanted, folder = requirements(name, release), site_packages(name, release)
    stamp, content = folder.with_name("installed"), "\n".join([sys.version, *wanted])
    if not wanted or (stamp.exists() and stamp.read_text() == content):
        return
    shutil.rmtree(folder.parent, ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", folder, *wanted], check=True)
    stamp.write_text(content)


if __name__ == "__main__":
    with ThreadPoolExecutor(INSTALLS_AT_ONCE) as pool:
        installs = [pool.submit(install, name, each) for name in CASES for each in sys.argv[1:]]
    for each in installs:
        each.result()
