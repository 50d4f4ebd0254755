"""peak(), against the bytes of torch's profiler."""

import json
from html import unescape
from importlib.util import find_spec

import pytest
from json_reference import assert_documented
from support import needs_torch, run_python, torch

import heapgraph

pytestmark = needs_torch

ADVICE = {
    "logits_through_backward": "Drop logits after",
    "last_steps_batch": "Drop state['batch'] after",
    "forward_and_backward_on_one_line": "Drop seen[0] before the backward pass at idle_cases.py:",
    "last_steps_graph": "Drop state['validation'] after",
    "gradients_cleared_late": "call zero_grad(set_to_none=True) after",
    "peak_that_moves": "which then moves to aten::mul (forward)",
    "in_every_micro_batch": "Drop logits after",
    "checkpoint_never_dropped": "The step does not use it. Drop kept['checkpoint']",
    "named_again": "names it again",
    "evaluation_with_gradients": "torch.no_grad()",
    "output_of_transformers": "Drop output after",
}
WITH_TRANSFORMERS = [
    pytest.mark.long,
    pytest.mark.skipif(not find_spec("transformers"), reason="needs transformers"),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [
        pytest.param("conv lstm", marks=pytest.mark.long),
        pytest.param("gpt2 gpt2-autocast gpt2-checkpointed", marks=WITH_TRANSFORMERS),
        pytest.param("llama llama-autocast llama-checkpointed", marks=WITH_TRANSFORMERS),
    ],
)
def test_real_models(program, names):
    program("real_models", *names.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    "cases",
    [
        [*ADVICE][:4],
        pytest.param([*ADVICE][4:-1], marks=pytest.mark.long),
        pytest.param([*ADVICE][-1:], marks=WITH_TRANSFORMERS),
    ],
)
def test_following_each_finding_lowers_the_peak_by_what_was_said(program, request, cases):
    reports = [json.loads(line) for line in program("idle_cases", *cases).stdout.splitlines()]
    source = request.path.with_name("programs").joinpath("idle_cases.py").read_text().splitlines()
    assert {report["case"] for report in reports} == set(cases)
    for report in reports:
        (before, after), text = report["measured"], report["text"]
        (finding,) = report["peak"]["idle"]
        assert ADVICE[report["case"]] in text, text
        assert report["peak"]["nbytes"] == pytest.approx(before, 0.001), text
        assert finding["saving"] == pytest.approx(before - after, 0.001), text
        if finding["last_used_at"]:
            line = int(finding["last_used_at"].split(":")[1].split()[0])
            is_mended_next = source[line].strip() == "if mended:"
            is_to_split = source[line - 1].endswith("labels).backward()")
            assert is_to_split if finding["before_backward"] else is_mended_next, text


@pytest.mark.slow
@pytest.mark.parametrize(
    "cases",
    [
        "leaves_nothing_behind results_are_unchanged summed_gradients beside_a_profiler",
        "out_of_memory sizes_differ",
        pytest.param(
            "out_of_memory_in_python operators_differ pool_of_batches", marks=pytest.mark.long
        ),
        pytest.param("compiled", marks=pytest.mark.long),
        pytest.param("sharded", marks=pytest.mark.long),
    ],
)
def test_unusual_steps(program, cases):
    assert "unknown size" not in program("unusual_steps", *cases.split()).stderr


def test_the_peak_has_its_operator_module_phase_and_line():
    model = torch.nn.Sequential(torch.nn.Linear(8, 4096), torch.nn.Tanh(), torch.nn.Linear(4096, 1))
    inputs, calls = torch.ones(256, 8), []

    def step():
        calls.append(None)
        with torch.no_grad():
            model(inputs)

    found = heapgraph.peak(step, device=torch.device("cpu"))
    assert (found.operator, found.module, found.phase) == ("aten::tanh", "model.1", "forward")
    assert found.to_dict()["line"] == f"test_peak.py:{step.__code__.co_firstlineno + 3} in step"
    assert len(calls) == 3 and found.snapshot.retainers(inputs).cut
    assert_documented(found, "Peak")
    assert repr(found).startswith("<Peak of ")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((3,), TypeError, "f must be a function to call, not a int"),
        ((list,), ValueError, "ran no operator"),
        ((lambda: torch.ones(1), "cuda"), ValueError, "no tensor on cuda, only on cpu"),
        ((list, "gpu"), ValueError, "device must be a name"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        heapgraph.peak(*arguments)


def test_it_needs_torch_to_be_imported():
    result = run_python("import heapgraph; heapgraph.peak(list)", check=False)
    assert "import torch first" in result.stderr


def test_a_step_that_is_in_no_file_is_the_users():
    """As in a notebook, where `__main__` has no `__file__`, and multiprocessing has aliased it."""
    source = """
        import heapgraph, multiprocessing, torch

        def step():
            early = torch.ones(2**20)
            return torch.ones(2**21).sum()

        found = heapgraph.peak(step)
        print(found, found.snapshot)
    """
    output = run_python(source).stdout
    assert "Drop early after" in output and "partial" not in output


def test_the_peak_has_its_largest_groups_with_their_lines(tmp_path):
    x = torch.ones(1000, 4, requires_grad=True)

    def step():
        sum((x @ x.T).softmax(-1).sum() for _ in range(4)).backward()

    found = heapgraph.peak(step)
    group = next(each for each in found.to_dict()["groups"] if each["operator"] == "softmax")
    assert (group["count"], group["shape"], group["nbytes"]) == (4, [1000, 1000], 16_000_000)
    assert f"test_peak.py:{step.__code__.co_firstlineno + 1} in" in group["lines"][0]
    found.snapshot.to_html(tmp_path / "peak.html")
    for shown in (str(found), (tmp_path / "peak.html").read_text()):
        assert "4 softmax outputs of [1000, 1000]" in shown and "<genexpr>" in unescape(shown)


@pytest.mark.slow
@pytest.mark.long
def test_freezing_a_teacher_lowers_the_peak_by_about_what_was_said(program):
    program("teacher")
