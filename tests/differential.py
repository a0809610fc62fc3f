"""Runs one program on the package and on the reference, and compares the bits.

A program is `program(ops, *arrays)`, where `ops` holds the operations, `vmap` and `pullback`. It
may return a pytree, so one compilation can check several operations.
"""

import functools
import types

import jax
import numpy as np
import pytest
import reference
from inputs import canvas

import jax_tiles as jt

OPERATIONS = (
    "tile_load",
    "tile_store",
    "tile_add",
    "tile_copy",
    "ragged_load",
    "ragged_store",
    "unpack",
    "pack",
)
# "general" is by runs, or for an add by cells.
WAYS = ("general", "words", "canvas")


def _tile_table(*arguments, **options):
    return tuple(jt.tile_table(*arguments, **options))


def _pullback(function, arrays, cotangent):
    return jax.vjp(function, *arrays)[1](cotangent)


def package(implementation):
    """The package's operations, bound to one implementation."""
    operations = {
        name: functools.partial(getattr(jt, name), implementation=implementation)
        for name in OPERATIONS
    }
    return types.SimpleNamespace(
        **operations, tile_table=_tile_table, vmap=jax.vmap, pullback=_pullback
    )


def assert_matches_reference(program, implementation, cases, copies=None):
    """Checks the jitted program on each `{name: arrays}` of `cases`, and reports every mismatch.

    With `copies`, it runs on that many at once, which takes a small case to a large call's kernels.
    """
    __tracebackhide__ = True
    assert cases

    # XLA builds each result in a donated buffer of its shape, so an unwritten byte stays dirty.
    @functools.partial(jax.jit, donate_argnums=0, keep_unused=True)
    def run(dirty, *arrays):
        function = functools.partial(program, package(implementation))
        return (jax.vmap(function) if copies else function)(*arrays)

    def repeat(leaf):
        return np.broadcast_to(leaf, (copies, *leaf.shape))

    rng = np.random.default_rng(0xD127)  # Unlike any seed of the inputs.
    failures = []
    for name, arrays in cases.items():
        expected = program(reference, *arrays)
        if copies:
            arrays, expected = jax.tree.map(repeat, (arrays, expected))
        dirty = jax.tree.map(lambda leaf: canvas(rng, leaf.shape, leaf.dtype), expected)
        actual = run(jax.device_put(dirty, may_alias=False), *arrays)
        failures += [f"{name}: {line}" for line in reference.differences(actual, expected)]
    if failures:
        raise AssertionError("\n".join([f"{len(failures)} results differ", *failures[:12]]))


def kernel_runs(*values, name="ffi", forced=True, quick=False):
    """Parameters for `implementation` and others: the kernels' own choice, then each GPU way."""
    marks = [pytest.mark.quick] * quick
    runs = [pytest.param("ffi", *values, id=name, marks=marks)]
    for way in WAYS if forced else ():
        way_marks = [*marks, pytest.mark.gpu, pytest.mark.way(way)]
        runs.append(pytest.param("ffi", *values, id=f"{name}-by_{way}", marks=way_marks))
    return runs


each_way = pytest.mark.parametrize("implementation", kernel_runs())
each_way_and_xla = pytest.mark.parametrize("implementation", [*kernel_runs(), "xla"])


def parametrize_paths(argument, *, kernels_only, everywhere=None, quick=(), forced=()):
    """Parametrizes `implementation` and `argument` by two dicts of named shapes.

    The XLA forms have one path for all sizes, so they skip the shapes of `kernels_only`. On a GPU,
    the shapes that `forced` names go each way.
    """
    everywhere = everywhere or {}
    assert {*quick, *forced} <= {*everywhere, *kernels_only}
    runs = [
        run
        for name, value in (everywhere | kernels_only).items()
        for run in kernel_runs(
            value, name=f"ffi-{name}", forced=name in forced, quick=name in quick
        )
    ]
    runs += [pytest.param("xla", value, id=f"xla-{name}") for name, value in everywhere.items()]
    return pytest.mark.parametrize(("implementation", argument), runs)
