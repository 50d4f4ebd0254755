"""heapgraph's own calls leave no row in the next diff, nor does the warm-up of caches."""

import pytest

CALLS = ["save", "load", "html", "dot", "heapsnapshot", "print", "background"]


@pytest.mark.parametrize("imports", ["cold", "warm"])
@pytest.mark.parametrize("call", CALLS)
def test_a_call_leaves_no_row(program, call, imports):
    program("one_call", call, imports)


@pytest.mark.parametrize(
    ("filling", "nbytes", "verdict"),
    [
        ("aliases", 0, "bounded"),
        ("classes", 600_000, "bounded"),
        ("metadata", 600_000, "bounded"),
        ("one entry", 600_000, "leak"),
    ],
)
def test_what_typings_caches_keep_is_shown_but_their_filling_is_no_leak(
    program, filling, nbytes, verdict
):
    in_rows, found = program("typing_caches", filling).stdout.split()
    assert nbytes <= int(in_rows) <= 1.2 * nbytes and found == verdict
