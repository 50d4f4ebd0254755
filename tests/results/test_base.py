"""Results are read-only data, and what is expensive in them is lazy."""

from dataclasses import FrozenInstanceError

import numpy as np
import pytest

import heapgraph
from heapgraph.analysis.diff.compare import on_device
from heapgraph.results.base import Lazy, Listing, details_of


def test_a_lazy_field_is_worked_out_once_and_only_if_asked_for():
    calls = []
    field = Lazy(lambda: calls.append(1))
    assert not calls
    assert (field(), field(), calls) == (None, None, [1])


def test_a_listing_makes_only_the_items_that_are_read_and_iterates_by_index():
    class Watched(Listing):
        def __getitem__(self, index):
            read.append(index)
            return super().__getitem__(index)

    read, listing = [], Watched(10**9, str, "number")
    assert (next(iter(listing)), listing[-1], read) == ("0", "999999999", [0, -1])


def test_a_holder_needs_dominators_only_for_what_it_shares_and_never_all():
    kept = []
    earlier = heapgraph.snapshot()
    kept.append(np.zeros(1000))
    later = heapgraph.snapshot()
    assert "kept[0]" in repr(later.diff(earlier).grown[0])
    attribution = details_of(later).attribution()
    holder = later.holders()[0]
    assert holder.retained_bytes and "is_shared" not in vars(attribution)
    holder.to_dict()
    assert "is_shared" in vars(attribution) and "dominance" not in vars(attribution)


def test_narrowing_a_diff_leaves_the_original_as_it_was():
    kept = []
    earlier = heapgraph.snapshot()
    kept.append(np.zeros(1000))
    diff = heapgraph.snapshot().diff(earlier)
    text = str(diff)
    assert not on_device(diff, "cuda").grown
    assert on_device(diff, "cpu").grown[0].retained_bytes == {"cpu": 8000}
    assert str(diff) == text
    with pytest.raises(FrozenInstanceError):
        diff.grown[0].count = 0
