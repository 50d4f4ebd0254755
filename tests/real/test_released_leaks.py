"""Leaks that libraries have shipped, against their real fixes. `releases.py` has the form of a case."""

import json
import os
import runpy

import pytest
from real.releases import CASES, HERE, site_packages

QUIET = {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1", "PYTHONWARNINGS": "ignore"}


@pytest.fixture
def answer_of(program, tmp_path):
    """Runs a program on one release of a case, in a new process, and returns what it has found."""

    def run(program_name, name, release):
        folder = site_packages(name, release)
        assert folder.is_dir(), "run `make test-real`"
        path = [str(folder), str(HERE / "cases"), *filter(None, [os.environ.get("PYTHONPATH")])]
        program(program_name, name, env=QUIET | {"PYTHONPATH": os.pathsep.join(path)})
        return json.loads((tmp_path / "answer.json").read_text())

    return run


@pytest.mark.parametrize("name", CASES)
def test_a_diff_and_a_diagnosis_lead_to_the_holder_and_to_a_line_of_the_fix(answer_of, name):
    case, found = runpy.run_path(str(CASES[name])), answer_of("diff_of_case", name, "buggy")
    assert found["diagnosis"]["verdict"] == "problems", found["text"]
    worst = {line.partition(" in ")[0] for line in found["diagnosis"]["problems"][0]["lines"][:3]}
    assert not case["FIX"] or worst & set(case["FIX"]), found["text"]
    if not case["FIX"]:
        headline = found["diff"].partition("\n")[0]
        assert headline.startswith("Native memory grew by"), found["diff"]
        assert any(holder in headline for holder in case["HOLDER"]), found["diff"]
        return
    shown = f"{found['diff']}\n\n{found['retainers']}"
    assert any(holder in found["retainers"] for holder in case["HOLDER"]), shown
    assert {line.partition(" in ")[0] for line in found["lines"]} & set(case["FIX"]), shown
