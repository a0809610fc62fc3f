"""The benchmark's experiments on the headers build and, with a GPU, pass their own checks."""

import json
import shutil

import jax
import pytest

from benchmarks.__main__ import main
from benchmarks.compiled import argument_types
from benchmarks.headers.cases import all_cases
from benchmarks.headers.mode import register_kernels

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc on the PATH")


def test_kernels_build_and_forms_agree_on_their_result_type():
    cases = all_cases(scale=0.01)
    if jax.default_backend() != "gpu":  # The next test registers them there.
        register_kernels({case.group for case in cases})
    for case in cases:
        results = [jax.eval_shape(form.function, *argument_types(case)) for form in case.forms]
        assert len({(each.shape, each.dtype) for each in results}) == 1, case.name


@pytest.mark.gpu
def test_mode_checks_and_times_every_form(tmp_path):
    has_bulk_copies = float(jax.devices()[0].compute_capability) >= 9
    names = ["mat66_12mb_*", "coordinates_*_12mb", *["kda_store_tails"] * has_bulk_copies]
    path = tmp_path / "run.json"
    assert main(["headers", *names, "--scale", "0.05", "--json", str(path)]) == 0
    assert all("header" in row["ours"] for row in json.loads(path.read_text())["rows"])
