"""Runs a program in a fork of an interpreter that has already done the program's first imports.

Only what the program itself imports before its first other statement is imported in advance, and
no snapshot has been taken. So it finds the modules and the state of heapgraph that a new
interpreter would give it. But its pages are shared with its parent, which is not the test's
process, and it has one more frame beneath its own.
"""

import ast
import functools
import io
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path

PYTHON = [sys.executable, "-X", "faulthandler"]
SERVER = Path(__file__).with_name("programs") / "fork_server.py"
COSTLY = ("heapgraph", "torch")
IS_POSSIBLE = sys.platform == "linux" and not {"LD_PRELOAD", "HEAPGRAPH_FRESH"} & set(os.environ)

is_allowed = False  # conftest.py decides for each test


def first_imports(source):
    """Those of the costly modules that the source imports before it does anything else."""
    module, names = ast.parse(source), []
    for statement in module.body[ast.get_docstring(module) is not None :]:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            names.append(statement.module)
        else:
            break
    packages = {name.partition(".")[0] for name in names}
    return tuple(filter(packages.__contains__, COSTLY))


def server_for(arguments, cwd):
    """The server that can run `python ARGUMENTS`, or None if that takes a new interpreter."""
    if not (IS_POSSIBLE and is_allowed):
        return None
    source = arguments[1] if arguments[0] == "-c" else Path(cwd, arguments[0]).read_bytes()
    modules = first_imports(source)
    environment = {name: v for name, v in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    return _server(modules, frozenset(environment.items())) if "heapgraph" in modules else None


@functools.cache
def _server(modules, environment):
    """None if the imports fail or print, since the program's own output must show that."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    starter = subprocess.Popen([*PYTHON, SERVER, *modules], 0, env=dict(environment), **pipes)
    starter.wait()
    if (greeting := starter.stdout.readline().strip()).isdigit():
        return Server(int(greeting), starter.stdin, starter.stdout)
    starter.communicate()
    return None


class Server:
    """A running `fork_server.py`. It ends when this process does."""

    def __init__(self, pid, requests, replies):
        self.pid, self._requests, self._replies = pid, requests, replies

    def run(self, arguments, cwd, timeout):
        """Like `subprocess.run`, with the output captured as text."""
        readers, writers = zip(os.pipe(), os.pipe(), strict=True)
        streams = [f"/proc/{os.getpid()}/fd/{writer}" for writer in writers]
        request = {"arguments": arguments, "cwd": os.path.abspath(cwd), "streams": streams}
        with open(readers[0], "rb", 0) as stdout, open(readers[1], "rb", 0) as stderr:
            try:
                self._requests.write(json.dumps(request).encode() + b"\n")
                pid = int(self._replies.readline())
            finally:
                for writer in writers:
                    os.close(writer)
            received = {stdout: b"", stderr: b"", self._replies: b""}
            try:
                has_ended = self._receive(received, time.monotonic() + timeout)
            finally:
                if not received[self._replies]:
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                    received[self._replies] = self._replies.readline()
        *output, code = (io.TextIOWrapper(io.BytesIO(each)).read() for each in received.values())
        if not has_ended:
            raise subprocess.TimeoutExpired(arguments, timeout, *output)
        return subprocess.CompletedProcess(arguments, int(code), *output)

    def _receive(self, received, deadline):
        """Whether the streams ended and the return code came before the deadline."""
        awaited = set(received)
        while awaited and (left := deadline - time.monotonic()) > 0:
            for pipe in wait(awaited, left):
                received[pipe] += (more := pipe.read(1 << 16))
                if not more or pipe is self._replies:
                    awaited.remove(pipe)
        return not awaited
