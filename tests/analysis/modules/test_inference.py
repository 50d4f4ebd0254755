"""The inferred module of each activation, against the one that record_allocations() saw."""

import importlib.util

import pytest
from support import needs_torch

pytestmark = needs_torch


def test_an_activation_is_in_the_module_that_made_it_or_in_one_around_that(program):
    program("inferred_modules", "plain")


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("peft"), reason="needs peft")
def test_the_same_in_lora_models_with_a_frozen_head(program):
    program("inferred_modules", "lora")
