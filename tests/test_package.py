"""The package as users get it, and the list of what it promises."""

import inspect
import os
import subprocess
import sys
import venv

import pytest
from support import TESTS

import heapgraph

ROOT = TESTS.parent
LISTING = TESTS / "public-api.txt"

MAIN_JOB = """
import heapgraph, numpy, tempfile, os
CAPTURED = {"logits": numpy.zeros(100_000)}
path = os.path.join(tempfile.mkdtemp(), "job.heapgraph")
heapgraph.snapshot().save(path)
heapgraph.load(path).to_html(path + ".html")
print(path)
"""


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def members(name, kind):
    attributes = {
        key for base in kind.__mro__[:-1] if "heapgraph" in base.__module__ for key in vars(base)
    }
    attributes |= {key for base in kind.__mro__ for key in inspect.get_annotations(base)}
    for attribute in sorted(a for a in attributes if not a.startswith("_")):
        value = inspect.getattr_static(kind, attribute, None)
        yield f"{name}.{attribute}{signature(value) if inspect.isfunction(value) else ''}"


def public_api():
    for name in sorted(heapgraph.__all__):
        value = getattr(heapgraph, name)
        if inspect.isclass(value):
            yield (
                f"class {name}({value.__base__.__name__})"
                if issubclass(value, Exception)
                else f"class {name}"
            )
            yield from members(name, value)
        elif inspect.ismodule(value):
            yield from (f"{name}.{each}{signature(getattr(value, each))}" for each in value.__all__)
        else:
            yield name + (signature(value) if callable(value) else "")


def test_the_public_api_is_the_listed_one():
    """To change it on purpose, run this file as a script."""
    assert list(public_api()) == LISTING.read_text().splitlines()


def test_the_changelog_starts_with_this_version():
    headings = [line for line in (ROOT / "CHANGELOG.md").open() if line.startswith("## ")]
    assert headings[0] == f"## {heapgraph.__version__}\n"


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_a_package_that_is_installed_from_git_does_the_main_job(tmp_path):
    """`make wheels` does the same for the sdist."""

    def run(*command):
        environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | {
            "CFLAGS": "-O0 -DNDEBUG"
        }
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    requirement = f"git+{ROOT.as_uri()}"
    venv.create(tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", requirement)
    answer = run(python.with_name("heapgraph"), "retainers", run(python, "-c", MAIN_JOB).strip())
    assert ".CAPTURED" in answer
    assert "['logits']  ndarray float64[100000]  <- drop this" in answer


if __name__ == "__main__":
    LISTING.write_text("".join(f"{line}\n" for line in public_api()))
