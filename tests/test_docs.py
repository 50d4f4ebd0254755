"""The examples of the manual run, and print what it says.

The kind of a fenced block says how it is checked:

- `python` that starts with a comment such as `# serve.py` is a file for the page's commands.
- Any other `python` blocks of a page run together, as `train.py`. A `text` block right after one is
  part of their output, to the letter.
- `console` has commands, after `$ `, and their output. They run in one shell. The output must have
  the lines that are shown, in order; sizes, counts and times may differ, and `...` is an omission.
- `json` is a command's output, with the keys and types of docs/json.md. The tests of the commands
  check real output against that page in the same way.
- `sh` and `diagram` are not run.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from json_reference import documented, objects
from support import TESTS, needs_torch, run_python

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FIRST_READ = ("README.md", "memory-grows.md", "not-freed.md", "out-of-memory.md")
EXAMPLE = re.compile(r"```python\n(?!# \w+\.py\n)(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
FILE = re.compile(r"```python\n(# (\w+\.py)\n.*?)```", re.DOTALL)
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# These sections need a kernel or several ranks: see the tests that call `outputs_shown_in`.
CHECKED_ELSEWHERE = re.compile(
    r"^## (In a notebook|Notebooks|Many ranks)\n.*?(?=^## |\Z)", re.M | re.S
)

# What a page that shows only fragments takes for granted.
PROGRAM = """
import heapgraph, pytest, torch
model, batch, kv_cache = torch.nn.Linear(4, 4), torch.ones(4), []
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
train = train_step = lambda: model(batch).sum().backward()
"""


def checked_here(page):
    return CHECKED_ELSEWHERE.sub("", page.read_text())


def commands_of(page):
    """Each command of the page's console blocks, with the lines of output that are shown for it."""
    blocks = [body for kind, body in BLOCK.findall(page.read_text()) if kind == "console"]
    assert all(body.startswith("$ ") for body in blocks)
    parts = [part.splitlines() for part in re.split(r"(?m)^\$ ", "".join(blocks))[1:]]
    return [(command, shown) for command, *shown in parts]


def without_figures(line):
    """Line numbers stay."""
    line = re.sub(r"[\w.-]+-\d+-\d{8}T\d{6}Z-\d+", "FILE", line)
    line = re.sub(r" At this rate .*", "", line)  # it depends on the machine's memory and limit
    line = re.sub(r"(?<!\.py:)(?<!\d)\d[\d,.]*( [KMGT]?i?B)?", "N", line)
    return " ".join(line.split())


def by_name(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@needs_torch
@by_name(
    [
        pytest.param(page, marks=[] if page.name in FIRST_READ else pytest.mark.long)
        for page in PAGES
        if EXAMPLE.search(checked_here(page))
    ]
)
def test_examples(page, tmp_path):
    examples = EXAMPLE.findall(checked_here(page))
    source = "".join(code for code, _ in examples)
    (tmp_path / "train.py").write_text(source)
    start = "import heapgraph, torch\n" if "import heapgraph, torch" in source else PROGRAM
    start += f"__import__('tempfile').tempdir = {str(tmp_path)!r}\n"
    start += "exec(compile(open('train.py').read(), 'train.py', 'exec'))"
    result = run_python(start, cwd=tmp_path)
    output = (result.stdout + result.stderr).replace(str(tmp_path), "/tmp")
    output = re.sub(r"(?<=heapgraph-cycle-)\w{8}", "XXXXXXXX", output)
    for _, shown in examples:
        assert shown in output, output


def run_in_one_shell(commands, folder):
    """The output of each command."""
    lines = [
        'python() { command "$PYTHON" "$@"; }',
        'heapgraph() { python -m heapgraph "$@"; }',
        'pytest() { python -m pytest "$@"; }',
    ]
    for at, (command, _) in enumerate(commands):
        if command.endswith("&"):  # so that $! is the program, and not a subshell
            command = command.replace("python", '"$PYTHON"', 1)
        lines.append(f"{{ {command}\n}} >{at}.out 2>&1")
    env = os.environ | {"PYTHON": sys.executable}
    script = ["bash", "-c", "\n".join(lines)]
    with subprocess.Popen(script, cwd=folder, env=env, start_new_session=True) as shell:
        try:
            shell.wait(timeout=240)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    return [(folder / f"{at}.out").read_text() for at in range(len(commands))]


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="the pages show Linux")
@needs_torch
@by_name([page for page in PAGES if commands_of(page)])
def test_commands(page, tmp_path):
    for source, name in FILE.findall(page.read_text()):
        (tmp_path / name).write_text(source)
    commands = commands_of(page)
    outputs = run_in_one_shell(commands, tmp_path)
    if any("ptrace_scope" in output or "SYS_PTRACE" in output for output in outputs):
        pytest.skip("attaching is not permitted here")
    for (command, shown), output in zip(commands, outputs, strict=True):
        remaining = map(without_figures, output.splitlines())
        for line in shown:
            assert line in ("", "...") or without_figures(line) in remaining, (
                f"`{command}` did not print:\n{line}\n\n" + "\n".join(outputs)
            )


@by_name(PAGES)
def test_no_output_is_shown_unchecked(page):
    text = checked_here(page)
    blocks = BLOCK.findall(text)
    assert {kind for kind, _ in blocks} <= {"python", "text", "sh", "console", "json", "diagram"}
    assert ">>>" not in text
    checked = [shown for _, shown in EXAMPLE.findall(text) if shown]
    assert [body for kind, body in blocks if kind == "text"] == checked
    assert commands_of(page) or not FILE.search(text)


@by_name(PAGES)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", target.read_text()))
            anchors = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in anchors, f"{path}#{anchor}"


def test_the_json_example_has_the_documented_types_and_a_wrong_one_is_noticed():
    page = (ROOT / "docs" / "json.md").read_text()
    (example,) = [body for kind, body in BLOCK.findall(page) if kind == "json"]
    assert documented(example)["problems"]
    mistakes = [('"pid": 7716', '"pid": null'), ('"rank"', '"rang"'), ('"calls": 0,', "")]
    for right, wrong in mistakes:
        with pytest.raises(AssertionError):
            documented(example.replace(right, wrong))


def test_the_json_reference_describes_each_object_that_it_names():
    types = " ".join(key.type for keys in objects().values() for key in keys.values())
    assert set(re.findall(r"[A-Z]\w+", types)) - set(objects()) == {"Bytes"}


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_pages_that_the_source_names_exist():
    sources = [*(ROOT / "heapgraph").rglob("*.py"), *TESTS.rglob("*.py")]
    named = {
        name for path in sources for name in re.findall(rb"docs/[\w-]+\.md", path.read_bytes())
    }
    assert [name for name in named if not (ROOT / name.decode()).exists()] == []
