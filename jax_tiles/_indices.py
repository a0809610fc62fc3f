"""Index arguments: from whatever the caller has to int32, without changing their meaning.

A value beyond int32 saturates, which leaves it beyond every array. Under `mode="wrap"` it is
instead reduced by `periods`, the array's sizes on the tiled axes.
"""

import operator
import reprlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

Indices = Any
"""A JAX array, or a NumPy array of exact values: Python ints, if no dtype holds them all."""

_MIN, _MAX = -(2**31), 2**31 - 1


def parse(name: str, value: Any, periods: Any = None) -> Indices:
    if isinstance(value, (jax.Array, np.ndarray, np.generic)):
        if value.dtype == np.int32 or jnp.issubdtype(value.dtype, jnp.integer):
            return value
        if value.dtype != object:
            raise TypeError(
                f"{name} has dtype {value.dtype}; it counts elements, so pass integers, such as "
                f"{name}.astype('int32')."
            )
    try:
        array = np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        return _stack(name, value, periods)
    except ValueError:
        raise ValueError(f"{name} is {reprlib.repr(value)}; give its rows equal lengths.") from None
    return array if array.dtype.kind in "iu" else _python_ints(name, value)


def parse_optional(name: str, value: Any) -> Indices | None:
    return None if value is None else parse(name, value)


def _python_ints(name: str, value: Any) -> np.ndarray:
    items = np.asarray(value, object)
    try:
        if not any(isinstance(item, bool) for item in items.flat):
            return np.array([operator.index(i) for i in items.flat], object).reshape(items.shape)
    except TypeError:
        pass
    raise TypeError(f"{name} is {reprlib.repr(value)}; it counts elements, so pass integers.")


def _stack(name: str, items: Any, periods: Any) -> jax.Array:
    """Narrows before stacking, since promoting a mix of integer dtypes can wrap."""
    rows = []
    for column, item in enumerate(items):
        row = parse(name, item, periods)
        own_period = periods is not None and row.ndim == 0
        rows.append(to_int32(row, periods[column % len(periods)] if own_period else periods))
    if len({row.shape for row in rows}) > 1:
        shapes = [row.shape for row in rows]
        raise ValueError(f"{name} holds items of shapes {shapes}; give them all one shape.")
    return jnp.stack(rows)


def for_jit(indices: Indices | None, periods: Any = None) -> Indices | None:
    """Narrows host values, which `jit` would wrap. Device values wait for the compiled body."""
    as_it_is = indices is None or isinstance(indices, jax.Array)
    return indices if as_it_is else to_int32(indices, periods)


def to_int32(indices: Indices | None, periods: Any = None) -> Any:
    if indices is None or indices.dtype == np.int32:
        return indices
    on_device = isinstance(indices, jax.Array)
    if indices.dtype != object and indices.dtype.itemsize < 4:
        return indices.astype(np.int32)
    # Offsets of another length are refused later, by their shape.
    if periods is not None and indices.shape[-1:] == np.shape(periods):
        xp = jnp if on_device else np
        divisors = xp.maximum(xp.asarray(periods), 1).astype(indices.dtype)
        return xp.asarray(indices % xp.broadcast_to(divisors, indices.shape)).astype(np.int32)
    least = 0 if indices.dtype.kind == "u" else _MIN
    if on_device:
        return jnp.clip(indices, least, _MAX).astype(np.int32)
    flat = indices.reshape(-1)
    return np.minimum(np.maximum(flat, least), _MAX).astype(np.int32).reshape(indices.shape)


def fetch(indices: Indices | None) -> Indices | None:
    """Brings values to the host, unless they are traced or partly held by another process."""
    if not isinstance(indices, jax.Array) or isinstance(indices, jax.core.Tracer):
        return indices
    if indices.is_fully_addressable or indices.is_fully_replicated:
        # As explicit as jax.device_get, which takes several times as long.
        with jax.transfer_guard_device_to_host("allow"):
            return np.asarray(indices)
    return indices


class Frozen(NamedTuple):
    """A short array of concrete indices, as a key for a cache."""

    dtype: np.dtype
    data: bytes

    def thaw(self) -> np.ndarray:
        return np.frombuffer(self.data, self.dtype)


def freeze(indices: Indices) -> Frozen | None:
    """None for indices that are traced, or too many to be worth keeping."""
    if type(indices) is np.ndarray and indices.size <= 4096 and not indices.dtype.hasobject:
        return Frozen(indices.dtype, indices.tobytes())
    return None
