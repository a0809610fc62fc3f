"""Compiles a case's programs in the background, and checks and binds them."""

from concurrent.futures import Executor, Future
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.case import Case, Form, Function
from benchmarks.data import random_array
from benchmarks.timing import Call, repeatable

REPEAT_RUNS = 20


def argument_types(case: Case) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in case.arguments]


def jit_form(case: Case, form: Form) -> jax.stages.Wrapped:
    return jax.jit(form.function, donate_argnums=(0,) if case.donates else (), keep_unused=True)


def _compile_untimed(function: Function, *arguments: Any) -> jax.stages.Compiled:
    # Autotuning would run candidates on the GPU, one compilation at a time.
    return jax.jit(function).lower(*arguments).compile({"xla_gpu_autotune_level": 0})


def _count_changed_bits(first: Any, second: Any) -> jax.Array:
    def changed(a: jax.Array, b: jax.Array) -> jax.Array:
        if jnp.iscomplexobj(a):
            return changed(a.real, b.real) + changed(a.imag, b.imag)
        bits = f"uint{8 * a.dtype.itemsize}"
        return jnp.sum(a.view(bits) != b.view(bits))

    return sum(jax.tree.leaves(jax.tree.map(changed, first, second)))


class CompiledCase:
    """Compilation starts at once in `pool`. Its errors surface when a form is first used."""

    def __init__(self, case: Case, pool: Executor) -> None:
        self.case = case
        self._seed = 0
        self._draw = pool.submit(_compile_untimed, self._random_data, np.uint32(0), np.False_)
        self._programs = {form.name: pool.submit(self._compile, form) for form in case.forms}
        users = {form.count_wrong: form for form in case.forms}
        self._checks = {check: pool.submit(self._compile_check, users[check]) for check in users}

    @property
    def jobs(self) -> list[Future]:
        return [self._draw, *self._programs.values(), *self._checks.values()]

    def _random_data(self, seed: jax.Array, whole: jax.Array) -> dict[int, jax.Array]:
        return {
            position: random_array(each, seed * len(self.case.arguments) + position, whole)
            for position, each in enumerate(self.case.arguments)
            if isinstance(each, jax.ShapeDtypeStruct)
        }

    def _compile(self, form: Form) -> jax.stages.Compiled:
        return jit_form(self.case, form).lower(*argument_types(self.case)).compile()

    def _compile_check(self, form: Form) -> jax.stages.Compiled:
        types = argument_types(self.case)
        return _compile_untimed(form.count_wrong, jax.eval_shape(form.function, *types), *types)

    @cached_property
    def _indices(self) -> dict[int, jax.Array]:
        given = enumerate(self.case.arguments)
        return jax.device_put({i: each for i, each in given if isinstance(each, np.ndarray)})

    def arguments(self, seed: int = 0, whole: bool = False) -> list[jax.Array]:
        """Fresh arguments on the device; the same ones for the same seed."""
        by_position = self._draw.result()(np.uint32(seed), np.bool_(whole)) | self._indices
        return [by_position[position] for position in range(len(by_position))]

    def program(self, form: Form) -> jax.stages.Compiled:
        return self._programs[form.name].result()

    def bind(self, form: Form, arguments: list[jax.Array]) -> Call:
        """Several forms can share one list of arguments."""
        return repeatable(self.program(form), arguments, self.case.donates)

    def check(self, form: Form) -> None:
        # New data each time, or memory left by the last form could pass for a result.
        self._seed += 1
        result = self.program(form)(*self.arguments(self._seed, self.case.sums))
        count_wrong = self._checks[form.count_wrong].result()
        if wrong := int(count_wrong(result, *self.arguments(self._seed, self.case.sums))):
            raise ValueError(f"wrong result: {wrong} elements differ from the reference")

    def check_repeats(self, form: Form) -> None:
        first = self.program(form)(*self.arguments())
        for run in range(2, REPEAT_RUNS + 1):
            again = self.program(form)(*self.arguments())
            if changed := int(jax.jit(_count_changed_bits)(first, again)):
                raise ValueError(f"not reproducible: {changed} elements changed in run {run}")
