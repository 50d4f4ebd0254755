"""Writes the command that attaches from the target's own version of Python."""

import json
import os
import re
import shlex
import shutil
import sys
from importlib.metadata import PackageNotFoundError, distribution

from heapgraph._failures import PACKAGE
from heapgraph._version import __version__
from heapgraph.system.cpython import VERSION
from heapgraph.system.remote import has_same_file, other_user_of

WHEEL_TAGS = re.compile(r"-cp3\d+-cp3\d+-")


def _requirement(version: str) -> str:
    """Say how to install this very heapgraph for another Python, from where this one came."""
    try:
        origin = json.loads(distribution(PACKAGE).read_text("direct_url.json") or "{}")
    except PackageNotFoundError:  # it runs from a checkout
        return os.path.dirname(sys.modules[PACKAGE].__path__[0])
    match origin:
        case {"url": url, "vcs_info": {"vcs": system, "commit_id": commit}}:
            return f"{system}+{url}@{commit}"
        case {"url": url}:
            tag = "cp" + version.replace(".", "")
            return WHEEL_TAGS.sub(f"-{tag}-{tag}-", url)
    return f"{PACKAGE}=={__version__}"


def _command(pid: int, version: str, program: str) -> str:
    """Write this command again for another Python: by uv, or else in a venv of that process's."""
    requirement, arguments = _requirement(version), sys.argv[1:]
    is_usable = os.path.basename(program).startswith("python") and has_same_file(pid, program)
    if shutil.which("uvx") or not is_usable or other_user_of(pid) is not None:
        return shlex.join(["uvx", "--python", version, "--from", requirement, PACKAGE, *arguments])
    folder = os.path.expanduser(f"~/.cache/{PACKAGE}/{version}")
    steps = (
        [program, "-m", "venv", folder],
        [f"{folder}/bin/pip", "install", "--quiet", requirement],
        [f"{folder}/bin/{PACKAGE}", *arguments],
    )
    return " && ".join(map(shlex.join, steps))


def other_python_message(pid: int, version: str, program: str) -> str:
    """Say that a process runs another minor version of Python, and give the command for that."""
    how = "Run as root" if "SUDO_UID" in os.environ else "Run"
    return (
        f"process {pid} runs Python {version}, and this heapgraph is built for {VERSION}. "
        f"{how}: {_command(pid, version, program)}"
    )
