"""Runs a script or a module in this process, as `python` would."""

import builtins
import io
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable
from importlib.machinery import BuiltinImporter, SourceFileLoader, SourcelessFileLoader
from types import CodeType, ModuleType, TracebackType
from typing import Any

# What `python -m` itself calls, and what it turns into an exit when there is nothing to run.
_run_module_as_main = vars(runpy)["_run_module_as_main"]
_NothingToRun = vars(runpy)["_Error"]


class ProgramError(Exception):
    """There is no such program, so nothing has run."""


def _script(path: str, namespace: dict[str, Any]) -> Callable[[], Any]:
    """Returns the function that compiles it."""
    full = os.path.join(os.getcwd(), path)
    try:
        with io.open_code(full) as stream:
            source = stream.read()
    except OSError as error:
        raise ProgramError(f"cannot run {path}: {error.strerror}") from None
    is_compiled = path.endswith(".pyc")
    loader = (SourcelessFileLoader if is_compiled else SourceFileLoader)("__main__", full)
    namespace.update(__file__=full, __loader__=loader)
    if sys.version_info < (3, 15):
        namespace["__cached__"] = None
    if is_compiled:
        return lambda: loader.get_code("__main__")
    return lambda: compile(source, full, "exec", dont_inherit=True)


class Program:
    def __init__(self, name: str, arguments: list[str], *, is_module: bool = False) -> None:
        self._name, self._arguments, self._is_module = name, arguments, is_module
        self._main = ModuleType("__main__")
        vars(self._main).update(__builtins__=builtins, __loader__=BuiltinImporter)
        if sys.version_info < (3, 14):
            vars(self._main)["__annotations__"] = {}
        is_file = not is_module and pkgutil.get_importer(os.path.abspath(name)) is None
        self._compile = _script(name, vars(self._main)) if is_file else None
        self._code: CodeType | None = None  # kept, so that the last snapshot has its lines too

    def _become_main(self) -> None:
        sys.argv[:] = ["-m" if self._is_module else self._name, *self._arguments]
        if not sys.flags.safe_path:
            script_directory = os.path.dirname(os.path.realpath(self._name))
            sys.path[:1] = [os.getcwd() if self._is_module else script_directory]
        if self._compile is None and not self._is_module:  # a directory or a zip file
            sys.path[: not sys.flags.safe_path] = [os.path.abspath(self._name)]
        sys.modules["__main__"] = self._main

    def run(
        self,
        on_uncaught: Callable[[BaseException], None] = lambda _: None,
        before_report: Callable[[BaseException], None] = lambda _: None,
    ) -> None:
        """The program's exception or exit goes on to the interpreter, which ends the process.

        `on_uncaught` is called after the traceback is printed, while `sys.last_value` holds it.
        """
        self._become_main()
        try:
            if self._compile is not None:
                self._code = self._compile()
                exec(self._code, vars(self._main))
            elif self._is_module:
                _run_module_as_main(self._name)
            else:
                _run_module_as_main("__main__", alter_argv=False)
        except SystemExit as exit:
            if type(exit.__context__) is _NothingToRun:
                raise ProgramError(f"cannot run {self._name}: {exit.__context__}") from None
            raise
        except BaseException as error:
            before_report(error)
            _report_from(error.__traceback__, on_uncaught)
            raise


def _report_from(first: TracebackType | None, then: Callable[[BaseException], None]) -> None:
    """Have the exception that is on its way out reported without heapgraph's frames."""
    while first is not None and first.tb_frame.f_globals is globals():
        first = first.tb_next
    hook = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, _: object) -> None:
        sys.excepthook, sys.last_traceback = hook, first
        try:
            hook(kind, error.with_traceback(first), first)
        finally:
            then(error)

    sys.excepthook = report
