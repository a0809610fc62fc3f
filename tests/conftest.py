"""Devices, markers, fixtures and Hypothesis profiles for the whole suite."""

import os
from typing import get_args

import _jax_tiles
import jax
import pytest
from differential import package
from hypothesis import HealthCheck, settings

from jax_tiles._paths import Way

# JAX reads both when it first touches a device. Without preallocation, xdist workers share a GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax.config.update("jax_num_cpu_devices", 4)

MARKERS = {
    "gpu": "needs an NVIDIA GPU",
    "quick": "a small subset that reaches every kernel path, for compute-sanitizer",
    "way": "runs N-D calls one way, wherever that can serve them",
    "large": "uses arrays of several GB",
}

# Each example compiles, so time limits mean nothing. Pass --hypothesis-profile=long for more.
settings.register_profile(
    "quick",
    max_examples=15,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=500)
settings.load_profile("quick")


def has_nvidia_gpu():
    try:
        return bool(jax.devices("cuda"))
    except RuntimeError:
        return False


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_nvidia_gpu():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def forced_way(request, monkeypatch):
    """Estimates of cost pick a kernel, so without this a new fit could take a test elsewhere."""
    marker = request.node.get_closest_marker("way")
    if not marker:
        yield
        return
    (way,), box_path, obeyed = marker.args, _jax_tiles.box_path, []

    def forced_path(**call):
        general = "cells" if call["add"] else "runs"
        number = get_args(Way).index(general if way == "general" else way)
        path = box_path(**call, way=number)
        obeyed.append(path[-1] == number)
        return path

    monkeypatch.setattr(_jax_tiles, "box_path", forced_path)
    jax.clear_caches()
    yield
    jax.clear_caches()
    assert any(obeyed), f"no call could go by {way}"


@pytest.fixture(params=["ffi", "xla"])
def implementation(request):
    return request.param


@pytest.fixture
def ops(implementation):
    """The package's operations, with `implementation` filled in."""
    return package(implementation)
