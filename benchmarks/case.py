"""What gets timed: several forms of one computation, on the same arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.floors import Footprint

Function = Callable[..., Any]
# Data is described by its type and drawn on the device; index arrays are given by value.
Argument = jax.ShapeDtypeStruct | np.ndarray

OURS = "ours"
OURS_DISJOINT = "ours_disjoint"


@dataclass(frozen=True)
class Form:
    name: str
    function: Function
    # Takes the result and the arguments, and counts the wrong elements on the device.
    count_wrong: Function
    is_peer: bool = False


@dataclass(frozen=True, kw_only=True)
class Case:
    name: str
    group: str
    description: str = ""
    arguments: tuple[Argument, ...]
    forms: tuple[Form, ...]
    floor_bytes: int | None = None
    # The first argument is donated, and the result's first leaf takes its place.
    donates: bool = False
    # Check on small whole numbers, whose sums are exact in any order.
    sums: bool = False
    hard_for_xla: bool = False
    # Kept so that derived cases can work out their own floor and check.
    footprint: Footprint | None = None
    reference: Function | None = None

    def form(self, name: str) -> Form:
        return {form.name: form for form in self.forms}[name]


def differs_from(reference: Function) -> Function:
    """Makes a `Form.count_wrong` that demands exactly the result of `reference`."""

    def count_wrong(result: Any, *arguments: jax.Array) -> jax.Array:
        # Without the barrier XLA may compare against a value that it never rounded to its dtype.
        expected = jax.lax.optimization_barrier(reference(*arguments))
        if jax.tree.map(jnp.shape, result) != jax.tree.map(jnp.shape, expected):
            raise TypeError("the result and the reference have different shapes")
        return sum(jax.tree.leaves(jax.tree.map(lambda a, b: jnp.sum(a != b), result, expected)))

    return count_wrong


def peer_forms(functions: dict[str, Function], count_wrong: Function) -> list[Form]:
    return [Form(name, function, count_wrong, is_peer=True) for name, function in functions.items()]
