"""The answer for each row of each planted leak accounts for the row, and frees what it says."""

import functools
import json
import subprocess
import sys

import pytest
from support import TESTS, needs_torch

pytestmark = [needs_torch, pytest.mark.long]

NAMES = 2**14  # bytes of names and constants, which a row may share with any code
NOISE = 2**14  # bytes of objects that the test itself frees between two snapshots
# The collector sees an autograd node's hooks once its Python object is its only owner. The snapshot
# shows them unseen, so an answer that leaves the hooks in place promises less than is freed.
FREES_MORE = {"grad_accumulator_hook"}
CASES = [
    pytest.param(path, id=path.stem, marks=[pytest.mark.xdist_group(f"rows of {folder}")])
    for folder in ("cases", "library_cases")
    for path in sorted((TESTS / "leaks" / folder).glob("*.py"))
]


@functools.cache
def reports(folder):
    words = [sys.executable, TESTS / "leaks" / "ask_rows.py", folder]
    result = subprocess.run(words, capture_output=True, text=True)
    lines = [json.loads(line) for line in result.stdout.splitlines() if line.startswith('{"case"')]
    return {line["case"]: line for line in lines}, result.stderr


def check_accounts_for_row(row):
    text, promised = row["text"], row["promised"]
    assert row["figure"] in text.partition("\n")[0], text
    assert text.count("\n") < 60, text
    if not row["is_enough"]:
        return
    for device, nbytes in row["nbytes"].items():
        stays = row["staying"] if device == "python" else 0
        assert promised.get(device, 0) + stays >= nbytes, text
        assert stays <= max(NAMES, nbytes // 10) or "of this row would stay" in text, text


def check_frees_what_it_says(row, may_free_more):
    text, promised, freed = row["text"], row["promised"], row["freed"]
    if freed is None or "cannot" in freed:
        return
    assert "failed" not in freed, text
    for device, slack in (("cpu", 0), ("python", NOISE + freed["python"] // 20)):
        surplus = freed.get(device, 0) - promised.get(device, 0)
        assert surplus >= -slack, (freed, promised, text)
        is_said = not row["is_enough"] or "More is possibly freed" in text or "More memory" in text
        assert surplus <= slack or is_said or may_free_more, (freed, promised, text)


@pytest.mark.parametrize("path", CASES)
def test_rows(path):
    found, errors = reports(path.parent.name)
    assert path.stem in found, errors
    report = found[path.stem]
    if "skip" in report:
        pytest.skip(report["skip"])
    for row in report["rows"]:
        check_accounts_for_row(row)
        check_frees_what_it_says(row, path.stem in FREES_MORE)
    if report["planted_freed"] is not None and report["rows"][0]["is_enough"]:
        assert report["planted_freed"] >= report["planted_in_largest"], report["rows"][0]["text"]
