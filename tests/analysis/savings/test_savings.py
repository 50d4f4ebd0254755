"""Savings, against the bytes that malloc gets back when their advice is followed."""

import json
import runpy
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import needs_torch

pytestmark = [needs_torch, pytest.mark.slow]

SOURCES = runpy.run_path(str(Path(__file__).with_name("programs") / "sources.py"))
START, WASTEFUL, HEALTHY = SOURCES["START"], SOURCES["WASTEFUL"], SOURCES["HEALTHY"]
QUICK = {
    *("teacher_before_backward", "optimizer_after_training", "checkpoint", "first_rows"),
    *("averages", "frozen_parts", "sgd_by_hand"),
    "validation_and_the_best_so_far",
}


def quick_and_long(jobs):
    quick, others = [n for n in jobs if n in QUICK], [n for n in jobs if n not in QUICK]
    return [
        pytest.param(quick, id="quick"),
        pytest.param(others, id="long", marks=pytest.mark.long),
    ]


def reports_of(program, folder, sources):
    """Run jobs, given their sources by their names, and return what each has printed."""
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source)
    output = program("run_jobs", *(f"{name}.py" for name in sources)).stdout
    reports = (json.loads(line) for line in output.splitlines() if line.startswith('{"allocated"'))
    return dict(zip(sources, reports, strict=True))


@pytest.mark.parametrize("names", quick_and_long(WASTEFUL))
def test_following_the_advice_frees_what_was_said(program, tmp_path, names):
    sources = {name: START + textwrap.dedent(WASTEFUL[name][1]) for name in names}
    mended = {f"{name}_mended": source.replace("#fix:", "") for name, source in sources.items()}
    reports = reports_of(program, tmp_path, sources | mended)
    wrong = []
    for name in names:
        found = reports[name]["savings"]
        freed = reports[name]["allocated"] - reports[f"{name}_mended"]["allocated"]
        line = sources[name].partition("# here")[0].count("\n") + 1
        if not (
            len(found) == 1
            and WASTEFUL[name][0] in found[0]["advice"]
            and found[0]["nbytes"] == pytest.approx(freed, 0.02)
            and found[0]["lines"][0].startswith(f"{name}.py:{line} in ")
        ):
            wrong.append(f"{name}: {freed} bytes were freed, at line {line}, but {found}")
    assert not wrong, "\n".join(wrong)


def assert_no_savings(program, folder, jobs):
    sources = {f"job_{name}": START + textwrap.dedent(source) for name, source in jobs.items()}
    reports = reports_of(program, folder, sources)
    assert not {name: each["savings"] for name, each in reports.items() if each["savings"]}


@pytest.mark.parametrize("names", quick_and_long(HEALTHY))
def test_healthy_jobs_get_no_advice(program, tmp_path, names):
    assert_no_savings(program, tmp_path, {name: HEALTHY[name] for name in names})


@pytest.mark.long
@pytest.mark.skipif(
    not all(map(find_spec, ["lightning", "peft", "IPython"])), reason="needs those libraries"
)
def test_libraries_in_normal_use_get_no_advice(program, tmp_path):
    assert_no_savings(program, tmp_path, SOURCES["WITH_LIBRARIES"])
