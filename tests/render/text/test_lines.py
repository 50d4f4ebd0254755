"""Styles come from a result's fields, never from its text."""

import numpy as np

import heapgraph
from heapgraph.render.text.dispatch import lines_of
from heapgraph.render.text.layout import columns
from heapgraph.render.text.lines import Line, Style, heading, size


def styled(lines):
    return [(line.text[s.start : s.end], s.style) for line in map(Line, lines) for s in line.spans]


def test_spans_keep_to_their_text_through_nesting_and_alignment():
    rows = [(size(2048), heading("a ", size(1)), ""), (size(5), heading("trailing  "), "")]
    lines = columns(rows, right=[0], indent=2)
    assert list(map(str, lines)) == ["  2.0 KiB  a 1 B", "      5 B  trailing"]
    assert styled(lines) == [
        ("2.0 KiB", Style.SIZE),
        ("a 1 B", Style.HEADING),
        ("1 B", Style.SIZE),
        ("5 B", Style.SIZE),
        ("trailing", Style.HEADING),
    ]


def test_text_from_the_heap_gets_no_style_whatever_it_says():
    cache = {"3.0 MiB of garbage <- drop it": np.zeros(50_021, "b")}  # noqa: F841
    snapshot = heapgraph.snapshot()
    answer = snapshot.retainers(next(s for s in snapshot.storages() if s.nbytes == 50_021))
    spans = styled(lines_of(answer))
    assert "of garbage" in str(answer)
    assert not [text for text, _ in spans if "of garbage" in text or "3.0 MiB" in text]
    assert ("48.8 KiB on cpu", Style.SIZE) in spans
    assert [style for text, style in spans if text.startswith("<- drop this")] == [Style.MARK]
    assert ("Dropping it frees", Style.OUTCOME) in spans
