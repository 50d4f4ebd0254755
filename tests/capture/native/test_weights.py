"""Objects weigh what they hold in malloc's blocks."""

import importlib.util

import pytest
from support import needs_torch, run_python


@needs_torch
@pytest.mark.slow
@pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("PIL", "tokenizers"))), reason="needs PIL and tokenizers"
)
@pytest.mark.long
def test_an_object_weighs_what_dropping_it_frees(program):
    assert len(program("weighed_objects").stdout.splitlines()) == 5


@needs_torch
@pytest.mark.long
def test_the_cpp_parts_of_many_tensors_are_no_evidence():
    source = """
        import heapgraph, torch
        weight = torch.ones(1, requires_grad=True)
        results = [(weight + 1).sin() for _ in range(100_000)]
        print(heapgraph.snapshot().graph.facts.search)
    """
    assert run_python(source).stdout == "needless\n"


@needs_torch
@pytest.mark.slow
@pytest.mark.fresh
def test_what_a_fork_has_inherited_is_no_evidence():
    source = """
        import os, heapgraph, torch
        for _ in range(2):
            if pid := os.fork():
                os._exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        print(heapgraph.snapshot().graph.facts.search)
    """
    assert run_python(source).stdout == "needless\n"
