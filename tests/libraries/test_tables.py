"""Adding a library is adding one table."""

import numpy as np
import pytest
from support import Box

import heapgraph
from heapgraph.libraries import registry
from heapgraph.libraries.table import Library, Remedy, RemedyCause, patterns

ADVICE = "Call forget()."


def toy_table(*only_with):
    return Library(
        only_with=only_with,
        remedies=(Remedy(RemedyCause.KEEPER, lambda path: path.has_name("toy_memory"), ADVICE),),
        leaking_names=patterns("toy_memory"),
        registries=("toy_registry",),
    )


@pytest.mark.parametrize(("package", "applies"), [("numpy", True), ("never_imported", False)])
def test_a_table_decides_the_mark_the_advice_and_the_noise(package, applies, monkeypatch, tmp_path):
    owner = Box(toy_memory=[np.zeros(50_003, "b")], toy_registry=[])
    earlier = heapgraph.snapshot()
    owner.toy_registry += [Box() for _ in range(9)]
    heapgraph.snapshot().save(tmp_path / "later")

    monkeypatch.setattr(registry, "TABLES", (*registry.TABLES, toy_table(package)))
    later = heapgraph.load(tmp_path / "later")
    answer = later.retainers(next(s for s in later.storages() if s.nbytes == 50_003))
    assert answer.cut[0].name == (".toy_memory" if applies else "[0]")
    assert answer.paths[0].remedy == (ADVICE if applies else None)
    assert ("toy_registry" in str(later.diff(earlier))) != applies
