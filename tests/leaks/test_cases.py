"""The planted leaks of tests/leaks, each against the memory that is really freed."""

import functools
import json
import re
import subprocess
import sys

import pytest
from support import TESTS, needs_torch

pytestmark = needs_torch

NBYTES = 4 * 1009 * 257

# What a maintainer would drop in each case, as a pattern for every name in the cut.
CUTS = {
    "atexit_bound_method": r"\(atexit callback\)|\[\d+\]",
    "bound_method_on_self": r"\.chosen_impl",
    "c_incref_leak": r"\.payload",
    "checkpoint_saved_input": r"\['block0'\]",
    "compile_cache_constant": r"packed_constant",
    "contextvar_in_timer": r"\._context",
    "ctx_attribute_after_backward": r"\.LAST_LOSS",
    "ctx_owner_cycle": r"\.solution",
    "detached_slice_pins_storage": r"\['preview'\]",
    "dataloader_iterator": r"\.BATCHES",
    "dlpack_capsule": r"\[0\]",
    "exception_local_cycle": r"first_failure",
    "forward_hook_closure": r"\[\d+\]",
    "future_holds_exception": r"\[0\]",
    "gc_frozen_cycle": r"\.parent_engine",
    "grad_accumulator_hook": r"\[\d+\]",
    "ipython_output_cache": r"\._2?|\['_2?'\]|\[2\]",
    "ipython_traceback_holder": r"\.tb",
    "loss_accumulated_graph": r"\.RUNNING_LOSS",
    "lru_cache_method": r"\(key\)",
    "mutable_default_argument": r"\[[01]\]",
    "numpy_object_array": r"\[1, 2\]",
    "numpy_view_of_tensor": r"\[0\]",
    "optimizer_state_kept": r"\[0\]",
    "pack_hook_cycle": r"\.stashed",
    "param_grad_kept": r"\.grad",
    "recursive_closure_cycle": r"descend",
    "running_thread_local_variable": r"staged_batch",
    "signal_handler": r"\(SIGTERM handler\)",
    "slots_item_in_queue": r"\[0\]",
    "stale_locals_snapshot": r"locals\(\)\['warmup_batch'\]",
    "suspended_generator": r"\.STREAM",
    "sys_last_traceback": r"\.last_(exc|value|traceback)",
    "tensor_hook_closure": r"\[\d+\]",
    "thread_local_other_thread": r"\.scratch",
    "throwaway_class_attribute": r"\.frozen_weights",
    "transformers_kv_cache": r"\.LAST_REPLY",
    "view_pins_base": r"\[[01]\]",
    "vjp_closure": r"\.pullback",
    "accelerator_keeps_prepared": r"\[0\]",
    "asyncio_pump_never_cancelled": r"\(internal\)",
    "create_graph_grad_cycle": r"\.grad",
    "ddp_reducer_bucket": r"\[0\]",
    "finalize_bound_method": r"\[<finalize>\]",
    "forward_ad_tangent": r"\[0\]",
    "itertools_cycle_loader": r"\.train_batches",
    "lightning_outputs_never_cleared": r"\[[01]\]",
    "lightning_predictions": r"\[[01]\]",
    "lightning_trainer_keeps_loader": r"\._?trainer",
    "loaded_script_module": r"\['ranker'\]",
    "logger_for_each_request": r"\['request-1'\]",
    "metric_never_reset": r"\[[01]\]",
    "module_backward_hook_cycle": r"\.activation",
    "peft_adapters_pile_up": r"\.acme",
    "pyplot_figures_stay_open": r"\[1\]",
    "pytest_module_fixture": r"\.cached_result",
    "pytest_parametrized_tensor": r"\[0\]|\['sample'\]",
    "resume_state_dict_global": r"\.state_dict",
    "saved_hooks_never_popped": r"\[0\]",
    "suspended_greenlet": r"\[0\]",
    "timer_keeps_arguments": r"\._args",
    "trainer_callback_keeps_logits": r"\[[01]\]",
    "view_inplace_saved": r"\[0\]",
    "weak_key_is_own_value": r"\[<WeakIdRef>\]",
}
# No reference of Python's keeps these, so their answers have a remedy or a guess instead of a cut.
WITHOUT_CUT = {
    "autocast_weight_cache",
    "traced_function_constant",
    "unwaited_functional_collective",
}
# The files in which a library makes the store itself, and no call of the case's stands for that.
LIBRARY_FILES = {
    "ipython_output_cache": "IPython/core/(displayhook|interactiveshell).py",
    "ipython_traceback_holder": "IPython/core/ultratb.py",
    "lightning_trainer_keeps_loader": "lightning/pytorch/core/module.py",
    "pytest_module_fixture": "_pytest/fixtures.py",
    "pytest_parametrized_tensor": "_pytest/python.py",
}
CASES = [
    pytest.param(path, id=path.stem, marks=[pytest.mark.xdist_group(folder), *marks])
    for folder, marks in (("cases", []), ("library_cases", [pytest.mark.long]))
    for path in sorted((TESTS / "leaks" / folder).glob("*.py"))
]


@functools.cache
def reports(folder):
    result = subprocess.run(
        [sys.executable, TESTS / "leaks" / "ask.py", folder], capture_output=True, text=True
    )
    lines = [json.loads(line) for line in result.stdout.splitlines() if line.startswith('{"case"')]
    return {line["case"]: line for line in lines}, result.stderr


@pytest.mark.parametrize("path", CASES)
def test_leak(path):
    name, (found, errors) = path.stem, reports(path.parent.name)
    assert name in found, errors
    report = found[name]
    if "skip" in report:
        pytest.skip(report["skip"])
    assert len(report["live"]) == report["alive_after_looking"] == report["planted"] > 0
    assert report["alive_after_release"] == 0
    assert report["live"] == report["loaded"]
    text = "\n".join(answer["text"] for answer in report["live"])
    assert [word for word in report["expect"] if word not in text] == [], text
    assert [words for words in report["reject"] if words in text] == [], text
    numbered = enumerate(path.read_text().splitlines(), 1)
    lines = {f"{path.name}:{n}" for n, line in numbered if line.endswith("# stored here")}
    for answer in report["live"]:
        assert answer["verdict"] in report["verdicts"]
        assert answer["text"].count("\n") < 60
        given = {place.partition(" in ")[0] for place in answer["stored_at"]}
        in_library = {place for place in given if re.match(LIBRARY_FILES.get(name, "$"), place)}
        assert given - in_library == lines, answer["text"]
        assert bool(in_library) == (name in LIBRARY_FILES), answer["text"]
        if name not in WITHOUT_CUT:
            assert answer["freed"] >= NBYTES, answer["text"]
            assert answer["cut"], answer["text"]
            assert all(re.fullmatch(CUTS[name], cut) for cut in answer["cut"]), answer["text"]
