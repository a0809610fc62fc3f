"""Static arguments: checked, and made hashable so that they can key `jit`'s cache."""

import operator
from collections.abc import Callable
from typing import Any, Literal

import jax
import numpy as np

Implementation = Literal["ffi", "xla"] | None

MAX_SIZE = 2**31 - 1


def staged[Function: Callable[..., Any]](name: str, *static: str) -> Callable[[Function], Function]:
    """Jits the body of the operation `name`, which then shows under that name in profiles.

    Checks of shapes and dtypes belong in the body, where an eager call pays for them only once.
    """

    def decorate(body: Function) -> Any:
        body.__name__ = body.__qualname__ = name
        return jax.jit(body, static_argnames=static)

    return decorate


def choice(name: str, value: Any, *allowed: str | None) -> Any:
    if not (value is None or isinstance(value, str)) or value not in allowed:
        raise ValueError(f"{name} is {value!r}; pass one of {', '.join(map(repr, allowed))}.")
    return value


def implementation(value: Any) -> Implementation:
    return choice("implementation", value, None, "ffi", "xla")


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} is {value!r}; pass True or False, as a static value under jit.")
    return bool(value)


def integer(name: str, value: Any) -> Any:
    """A Python int, or a symbolic dimension of `jax.export`."""
    if type(value) is int or jax.export.is_symbolic_dim(value):
        return value
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise TypeError(f"{name} is {value!r}; pass a Python int, as a static value under jit.")


def size(name: str, value: Any, least: int = 0) -> int:
    value = integer(name, value)
    if isinstance(value, int) and not least <= value <= MAX_SIZE:
        raise ValueError(f"{name} is {value}; it must be at least {least} and below 2**31.")
    return value


def _items(name: str, values: Any) -> enumerate[Any]:
    try:
        return enumerate(values)
    except TypeError:
        raise TypeError(
            f"{name} is {values!r}; pass one int for each tiled axis, such as ({values!r},)."
        ) from None


def sizes(name: str, values: Any, least: int = 0) -> tuple[int, ...]:
    return tuple([size(f"{name}[{i}]", value, least) for i, value in _items(name, values)])


def axes(values: Any) -> tuple[int, ...] | None:
    if values is None:
        return None
    return tuple([integer(f"axes[{i}]", value) for i, value in _items("axes", values)])


def exceeds(count: Any, limit: int) -> bool:
    """False for a symbolic count, which the handlers check once it is known."""
    return isinstance(count, int) and count > limit
