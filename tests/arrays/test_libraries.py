"""Each program checks one library against that library's own account of its memory."""

import pytest

ENV = {
    "XLA_FLAGS": "--xla_force_host_platform_device_count=4",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    # Only oneDNN's allocator counts its bytes, and whether it is the default depends on the CPU.
    "TF_ENABLE_ONEDNN_OPTS": "1",
}


@pytest.mark.parametrize("company", ["alone", "beside_torch"])
@pytest.mark.parametrize("library", ["tensorflow", "jax", "arrow"])
def test_library(program, library, company):
    assert program(f"{library}_cases", company, env=ENV).stdout.endswith("All cases ran.\n")


@pytest.mark.parametrize("job", ["trainer", "jax_loop", "image_service"])
def test_planted_growth_is_explained(program, job):
    assert "explained" in program("jobs", job).stdout


def test_the_pool_of_jax_is_a_part_of_its_gpu(program):
    program("jax_pool")


def test_cupy(program):
    assert program("cupy_cases").stdout == "All cases ran.\n"
