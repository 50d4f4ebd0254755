"""clear_tracebacks and the magics, in a real kernel. Weak references are the ground truth."""

import json
import os
import re
import sys
import textwrap
from pathlib import Path

import pytest
from support import TESTS, needs_torch, outputs_shown_in, run_python

import heapgraph

SETUP = (TESTS / "notebook" / "programs" / "first_cell.py").read_text()
pytestmark = pytest.mark.xdist_group("kernel")


class Kernel:
    def __init__(self, client):
        self.client = client

    def run(self, cell):
        """The cell's status, its output as text, and as HTML."""
        text, html = [], []

        def keep(message):
            content = message["content"]
            data = content.get("data", {})
            text.extend(
                [content.get("text", ""), data.get("text/plain", ""), content.get("evalue", "")]
            )
            html.append(data.get("text/html", ""))

        reply = self.client.execute_interactive(
            textwrap.dedent(cell).strip(),
            output_hook=keep,
            allow_stdin=True,
            stdin_hook=lambda _: self.client.input("quit"),  # the debugger's prompt
            timeout=120,
            stop_on_error=False,
        )
        return reply["content"]["status"], "".join(text).strip(), "".join(html)

    def text(self, cell):
        status, text, _ = self.run(cell)
        assert status == "ok", text
        return text

    def alive(self):
        return int(self.text("print(sum(ref() is not None for ref in watched))"))


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    for package in ("torch", "ipykernel"):
        pytest.importorskip(package)
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import KernelManager

    home = tmp_path_factory.mktemp("kernel")
    (home / "own").mkdir()
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": argv, "display_name": "own", "language": "python"}
    (home / "own" / "kernel.json").write_text(json.dumps(spec))
    manager = KernelManager(
        kernel_name="own",
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[str(home)]),
        connection_file=str(home / "connection.json"),
    )
    settings = {"IPYTHONDIR": str(home), "PYTHONPATH": str(Path(heapgraph.__file__).parents[1])}
    manager.start_kernel(cwd=str(home), env=os.environ | settings)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=120)
        kernel = Kernel(client)
        kernel.text(SETUP)
        kernel.text("%load_ext heapgraph")
        yield kernel
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.parametrize(
    ("cell", "count"),
    [
        ("fail()", 1),
        ("raise RuntimeError('wrapped') from caught()", 1),
        ("raise ExceptionGroup('several', [caught(), caught()])", 2),
        ("%%heapgraph\nfail()", 1),
    ],
)
def test_clear_tracebacks_frees_what_a_failed_cell_left(kernel, cell, count):
    assert kernel.run(cell)[0] == "error"
    kernel.text("gc.collect();")
    assert kernel.alive() == count
    assert kernel.text("heapgraph.clear_tracebacks()") == f"Freed {count}.0 MiB on cpu."
    assert kernel.alive() == 0


def test_clear_tracebacks_after_the_debugger(kernel):
    kernel.run("fail()")
    assert "out of luck" in kernel.text("%debug")
    assert kernel.text("heapgraph.clear_tracebacks()") == "Freed 1.0 MiB on cpu."
    assert kernel.alive() == 0


def test_clear_tracebacks_leaves_variables_alone(kernel):
    kernel.run("mine = caught(); raise mine")
    assert kernel.text("heapgraph.clear_tracebacks()") == "No tensor memory was freed."
    assert kernel.alive() == 1
    kernel.text("del mine; gc.collect();")
    assert kernel.alive() == 0


def test_the_line_magic_answers_in_html_and_keeps_nothing(kernel):
    kernel.text("cache = {'<b>': tensor()}; outputs = len(Out)")
    status, text, html = kernel.run("%heapgraph cache['<b>']")
    assert status == "ok" and "1.0 MiB on cpu, float32[262144], is kept alive by 1 holder" in text
    assert "&lt;b&gt;" in html and "<b>" not in html
    assert ".cache" in kernel.text("%heapgraph cache[f'<{chr(98)}>'][:10]")
    assert "__main__.cache" in kernel.text("%heapgraph")
    assert kernel.text("del cache; print(len(Out) - outputs)") == "0"
    assert kernel.alive() == 0


@pytest.mark.parametrize(
    ("cell", "complaint"),
    [
        ("%heapgraph missing", "cannot evaluate missing: NameError"),
        ("%heapgraph fail()", "ValueError: out of luck"),
        ("%heapgraph tensor()", "nothing keeps tensor() alive"),
        ("%%heapgraph x\npass", "takes no arguments"),
    ],
)
def test_bad_input_gets_one_line(kernel, cell, complaint):
    status, text, _ = kernel.run(cell)
    assert status == "error" and complaint in text and "\n" not in text
    assert kernel.alive() == 0


def test_the_cell_magic_shows_what_a_cell_left_behind(kernel):
    text = kernel.text("%%heapgraph\nhistory = [tensor(), tensor()]\ntensor().shape")
    assert text.startswith("torch.Size([262144])+2.0 MiB on cpu")
    assert re.search(r"Grown\n +\+2.0 MiB +cpu +__main__.history\[\*\] +\(2 x Tensor\)\n", text)
    assert re.findall(r"(?m)^ +\+.* (\S+)  \(", text) == [
        "__main__.history[*]",
        "__main__.watched[*]",
    ]
    kernel.text("del history")
    text = kernel.text("%%heapgraph\ntensor()")
    assert "No change in tensor memory" in text and " cpu " not in text
    assert kernel.alive() == 0


def test_the_manual_shows_what_the_kernel_prints(kernel):
    kernel.run("fail()")
    freed = kernel.text("heapgraph.clear_tracebacks()")
    left = kernel.text("%%heapgraph\nhistory = [torch.zeros(512, 512) for _ in range(2)]")
    kernel.text("del history")
    first, second = (outputs_shown_in(page)[-1] for page in ("not-freed.md", "api.md"))
    assert first == freed + "\n" and left.startswith(second)


@needs_torch
def test_clear_tracebacks_in_the_plain_interpreter():
    script = """
        import code, sys
        console = code.InteractiveInterpreter({})
        console.runsource(sys.argv[1], symbol="exec")
        console.runsource("fail()")
        console.runsource("print(heapgraph.clear_tracebacks() == {'cpu': 1 << 20}, watched[0]())")
        assert not [name for name in vars(sys) if name.startswith("last_")]
    """
    assert run_python(script, SETUP).stdout == "True None\n"
