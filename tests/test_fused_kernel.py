"""Builds the CUDA example against the installed headers and, with a GPU, runs it."""

import shutil

import jax
import pytest
from test_examples import run_example


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc on the PATH")
def test_fused_kernel_builds_and_matches_its_naive_loop(tmp_path):
    outcome = "matches the naive loop" if jax.default_backend() == "gpu" else "Built the kernel"
    assert outcome in run_example("fused_kernel/gate_cumsum", tmp_path)
