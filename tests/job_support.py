"""Helpers for the tests that run `heapgraph` on real processes."""

import os
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager

import pytest
from json_reference import documented

import heapgraph
from heapgraph.jobs.attach.routes import CAN_INJECT
from heapgraph.system.procfs import ptrace_scope

IS_ROOT = os.name == "posix" and os.geteuid() == 0
needs_root = pytest.mark.skipif(not IS_ROOT, reason="needs root")
needs_injection = pytest.mark.skipif(
    not CAN_INJECT or ptrace_scope() > (2 if IS_ROOT else 0),
    reason="needs x86-64 Linux, and the permission to attach",
)


def python(directory, *arguments, env=None):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=directory,
        input="typed",
        capture_output=True,
        text=True,
        timeout=180,
        env=os.environ | (env or {}),
    )


def command(directory, *arguments, env=None):
    return python(directory, "-m", "heapgraph", *arguments, env=env)


def assert_as_under_python(directory, *program, options=(), env=None):
    """Run a program under `python` and under `heapgraph run`. Returns the latter's result."""
    plain = python(directory, *program, env=env)
    ours = command(directory, "run", *options, *program, env=env)
    errors = [line for line in ours.stderr.splitlines() if not line.startswith("heapgraph: saved")]
    assert errors == plain.stderr.splitlines()
    assert (ours.returncode, ours.stdout) == (plain.returncode, plain.stdout)
    return ours


def write(path, source):
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(source))


def saved(directory):
    return sorted((directory / "heapgraph-snapshots").glob("*.heapgraph"))


def reasons(directory):
    return [path.stem.rpartition("-")[2] for path in saved(directory)]


def top_holder(path):
    return heapgraph.load(path).holders()[0].path.to_dict()["expression"]


@contextmanager
def started(*arguments, cwd=None, env=None):
    """A Python process that has printed "ready". Its stderr is part of its stdout."""
    process = subprocess.Popen(
        [sys.executable, "-u", *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=cwd,
        env=os.environ | (env or {}),
    )
    with process:
        try:
            while (line := process.stdout.readline()).startswith("heapgraph: saved"):
                pass
            assert line == "ready\n", line + process.stdout.read()
            yield process
        finally:
            process.kill()


@contextmanager
def stand_in_for_python(program, compiler, version):
    """A waiting process whose program has nothing of Python but the number of a version."""
    source = f"#include <stdio.h>\nunsigned long Py_Version = {version};"
    source += 'int main() { puts(""); fflush(0); return getchar() < 0; }'
    command = [compiler, "-rdynamic", "-xc", "-", "-o", program]
    subprocess.run(command, input=source.encode(), check=True)
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.005)


def diagnosed(directory, *arguments):
    done = command(directory, "diagnose", "--json", *arguments)
    assert len(done.stdout) < 10_000 and "heapgraph: " not in done.stderr
    return done.returncode, documented(done.stdout), done.stderr
