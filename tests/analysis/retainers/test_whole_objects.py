"""Questions about a model, a row, or several targets."""

import re

import numpy as np
import pytest
from support import needs_torch

import heapgraph


@needs_torch
def test_survivors_rows_and_weights_against_what_is_really_freed(program):
    program("whole_models")


@needs_torch
@pytest.mark.slow
@pytest.mark.long
def test_fsdp2_keeps_its_roles_gets_no_false_advice_and_leads_to_the_line(program):
    text = program("sharded_model").stdout
    assert "slice" not in text and "remove()" not in text
    assert re.search(r"\[\*\] .*<- drop these; stored at sharded_model.py:\d+ in <module>", text)
    assert re.search(r"its parameters and gradients would stay.*\.optimizer +AdamW +<-", text, re.S)


def test_a_holder_of_another_snapshot_is_refused():
    kept = np.zeros(10)
    first, second = heapgraph.snapshot(), heapgraph.snapshot()
    with pytest.raises(heapgraph.NotInSnapshotError, match="another snapshot"):
        second.retainers(kept, first.holders()[0])
