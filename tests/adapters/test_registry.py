"""The adapter seam: a second library needs nothing but an adapter."""

import sys
import types

import numpy as np
import pytest
from support import needs_torch

import heapgraph

WITH_TORCH = pytest.param("torch", marks=[needs_torch, pytest.mark.slow, pytest.mark.long])


@pytest.mark.parametrize("beside", ["nothing", WITH_TORCH])
def test_every_entry_point_covers_a_second_adapter(program, beside):
    assert "could not save" not in program("every_entry_point", beside).stderr


def test_a_library_without_an_adapter_gets_a_note(monkeypatch):
    assert not any("cudf" in note for note in heapgraph.snapshot().to_dict()["notes"])
    monkeypatch.setitem(sys.modules, "cudf", types.ModuleType("cudf"))
    with pytest.raises(heapgraph.LeakError, match="cudf is imported, but"), heapgraph.no_leaks():
        kept = [np.ones(1000)]  # noqa: F841
