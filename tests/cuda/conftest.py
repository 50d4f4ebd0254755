"""These tests run under `make test-cuda` and `make test-gpu`, which say what is behind torch."""

import os
from pathlib import Path

import pytest
from support import run_program

BEHIND = os.environ.get("HEAPGRAPH_CUDA")
collect_ignore_glob = [] if BEHIND else ["test_*.py"]


def pytest_runtest_setup(item):
    for needed in ("standin", "hardware"):
        if item.get_closest_marker(needed) and needed != BEHIND:
            pytest.skip(f"needs the {needed}")


@pytest.fixture(autouse=True)
def own_machine(tmp_path, monkeypatch):
    """Gives each test the stand-in's GPUs to itself."""
    monkeypatch.setenv("STANDIN_MACHINE", str(tmp_path / ".machine"))


@pytest.fixture
def program(tmp_path):
    """Runs a program of this folder in a scratch directory, with the allocator's settings."""

    def run(name, *arguments, allocator="", env=None, **options):
        env = {"PYTORCH_CUDA_ALLOC_CONF": allocator, "OMP_NUM_THREADS": "1"} | (env or {})
        path = Path(__file__).with_name("programs") / f"{name}.py"
        return run_program(path, *arguments, cwd=tmp_path, env=env, **options)

    return run


def pytest_configure(config):
    config.addinivalue_line("markers", "standin: needs the stand-in driver's instruments")
    config.addinivalue_line("markers", "hardware: needs kernels that really run")
    config.addinivalue_line(
        "markers", "alone: on hardware, no other test may use the GPU meanwhile"
    )
