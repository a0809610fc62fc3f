"""Devices, markers, fixtures and Hypothesis profiles for the whole suite."""

import os

import jax
import pytest
from differential import package
from hypothesis import HealthCheck, settings

# JAX reads both when it first touches a device. Without preallocation, xdist workers share a GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax.config.update("jax_num_cpu_devices", 4)

MARKERS = {
    "gpu": "needs an NVIDIA GPU",
    "quick": "a small subset that reaches every kernel path, for compute-sanitizer",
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


@pytest.fixture(params=["ffi", "xla"])
def implementation(request):
    return request.param


@pytest.fixture
def ops(implementation):
    """The package's operations, with `implementation` filled in."""
    return package(implementation)
