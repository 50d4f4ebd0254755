"""Replaces the `heapgraph run` command by a new Python that runs the program.

So the program has its own `__main__`, stack, modules and threads, and keeps the command's pid.
"""

import importlib.util
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from typing import NoReturn

from heapgraph.jobs.run.settings import Settings
from heapgraph.system.procfs import initial_variable_names

HEAD_BYTES = 4096
PYTHON = re.compile(r"python[\d.]*(\.exe)?")
FLAGS = re.compile(r"-[a-zA-VYZ]+")  # -W and -X take a value
SHEBANG = re.compile(rb"#! *\S*/python[\d.]*([ \t]+-\S+)?\s*\n")


class ProgramError(Exception):
    """There is no such program, so nothing has run."""


def _split_flags(options: list[str]) -> list[str]:
    """Write Python's one-letter flags singly, as `-E -s` for `-Es`."""
    words = []
    for word in options:
        words += [f"-{letter}" for letter in word[1:]] if FLAGS.fullmatch(word) else [word]
    return words


def _this_python() -> list[str]:
    """Return the command that started this Python, without the program that it was to run."""
    options = _split_flags(sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)])
    return [sys.executable, *(word for word in options if word not in ("-m", "-c"))]


def _check_module(name: str) -> None:
    """Raise ProgramError unless `python -m` will find a module's package. Imports nothing."""
    package = name.partition(".")[0]
    folder = None if sys.flags.safe_path else pkgutil.get_importer(os.getcwd())
    spec = package and ((folder and folder.find_spec(package)) or importlib.util.find_spec(package))
    if not spec:
        raise ProgramError(f"cannot run {name}: No module named {package}")


def _read_head(path: str) -> bytes:
    """Read the start of a program's file. Raises ProgramError if that fails."""
    try:
        with open(path, "rb") as stream:
            return stream.read(HEAD_BYTES)
    except OSError as error:
        raise ProgramError(f"cannot run {path}: {error.strerror}") from None


def _console_script(path: str) -> tuple[list[str], list[str]]:
    """Return the Python and the rest of the command for a program that was found on PATH."""
    head = _read_head(path)
    if match := SHEBANG.match(head):
        return _split_flags(os.fsdecode(match[0][2:]).split()), [path]
    # A version manager's shim, or a script whose first line would be too long, starts a Python.
    is_wrapper = head.startswith(b"#!") and re.search(rb"python|pyenv", head)
    if not (is_wrapper or PYTHON.fullmatch(os.path.basename(path)) or sys.platform == "win32"):
        raise ProgramError(f"cannot run {path}: it is not a Python program")
    return [], [path]


class Program:
    """A script, a module or a console script. Raises ProgramError if there is none by that name."""

    def __init__(self, name: str, arguments: list[str], *, is_module: bool = False) -> None:
        self._python, self._rest = _this_python(), [name]
        is_runnable = os.path.isfile(name) or os.path.isfile(os.path.join(name, "__main__.py"))
        if is_module:
            _check_module(name)
            self._rest = ["-m", name]
        elif not is_runnable and not os.path.dirname(name) and (found := shutil.which(name)):
            self._python, self._rest = _console_script(found)
        elif os.path.isdir(name) and not is_runnable:
            raise ProgramError(f"cannot run {name}: it is a directory without a __main__.py")
        elif not os.path.exists(name) or (os.path.isfile(name) and not os.access(name, os.R_OK)):
            _read_head(name)
        self._rest += arguments

    def _heed_environment(self, variables: dict[str, str]) -> None:
        """Replace -E and -I, which would hide the settings from Python, by their other effects."""
        if "-S" in self._python:
            raise ProgramError("cannot watch a Python that is started with -S")
        if "-I" in self._python:
            self._python += ["-s", "-P"]
        if {"-E", "-I"} & set(self._python):
            self._python = [word for word in self._python if word not in ("-E", "-I")]
            for name in [name for name in variables if name.startswith("PYTHON")]:
                del variables[name]

    def command(self, settings: Settings) -> tuple[list[str], dict[str, str]]:
        """Return the words and the environment that run the program under some settings."""
        variables = dict(os.environ)
        self._heed_environment(variables)
        names = {*os.environ, *settings.as_variables("")} - variables.keys()
        names |= settings.as_variables("").keys()
        settings.to_restore = {name: os.environ.get(name) for name in names}
        variables |= settings.as_variables(variables.get("PYTHONPATH", ""))
        if _has_coerced_locale():
            del variables["LC_CTYPE"]
        return [*self._python, *self._rest], variables

    def run(self, settings: Settings) -> NoReturn:
        """Replace this process by the program, with the settings in its environment."""
        command, variables = self.command(settings)
        if sys.platform == "win32":  # which has no real exec
            sys.exit(subprocess.call(command, env=variables))
        try:
            os.execve(command[0], command, variables)
        except OSError as error:
            raise ProgramError(f"cannot run {command[0]}: {error.strerror}") from None


def _has_coerced_locale() -> bool:
    """Return whether this Python has set LC_CTYPE itself, as the next one must in its turn."""
    initial = initial_variable_names()
    return "LC_CTYPE" in os.environ and initial is not None and b"LC_CTYPE" not in initial
