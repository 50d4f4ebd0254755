"""The examples of the manual run, and print what it says."""

import re

import pytest
from support import TESTS, needs_autograd, run_python

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"```python\n(?!>>>|%)(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)

# What a page that shows only fragments takes for granted.
PROGRAM = """
import heapgraph, pytest, torch
model, batch, kv_cache = torch.nn.Linear(4, 4), torch.ones(4), []
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
train = train_step = lambda: model(batch).sum().backward()
"""


@needs_autograd
@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples(page, tmp_path):
    examples = EXAMPLE.findall(page.read_text())
    source = "".join(code for code, _ in examples)
    output = run_python(
        source if "import heapgraph, torch" in source else PROGRAM + source, cwd=tmp_path
    ).stdout
    for _, shown in examples:
        assert shown in output, output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
