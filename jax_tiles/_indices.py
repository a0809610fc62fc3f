"""Index arguments: from whatever the caller has to int32, without changing their meaning.

A value beyond int32 saturates, which leaves it beyond every array. Under `mode="wrap"` it is
instead reduced by `periods`, the array's sizes on the tiled axes.
"""

import operator
import reprlib
import weakref
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_tiles._host import to_numpy

Indices = Any
"""A JAX array, or a NumPy array of exact values: Python ints, if no dtype holds them all."""

_ARRAYS = (np.ndarray, jax.Array, np.generic)
_MIN, _MAX = -(2**31), 2**31 - 1

# A cache keeps a copy of host indices, and hashing a longer one saves little over checking it.
_MAX_FROZEN = 4096


def parse(name: str, value: Any, periods: Any = None) -> Indices:
    if isinstance(value, _ARRAYS):
        if value.dtype == np.int32:
            return value
        if jnp.issubdtype(value.dtype, jnp.integer):
            return value if isinstance(value, jax.Array) else _narrow_if_exact(value)
        if value.dtype != object:
            raise TypeError(
                f"{name} has dtype {value.dtype}; it counts elements, so pass integers, such as "
                f"{name}.astype('int32')."
            )
    try:
        array = to_numpy(value)
    except jax.errors.TracerArrayConversionError:
        return _stack(name, value, periods)
    except ValueError:
        raise ValueError(f"{name} is {reprlib.repr(value)}; give its rows equal lengths.") from None
    return _narrow_if_exact(array) if array.dtype.kind in "iu" else _python_ints(name, value)


def parse_optional(name: str, value: Any) -> Indices | None:
    return None if value is None else parse(name, value)


def _narrow_if_exact(values: Any) -> Indices:
    """Cheaper than saturating, which few values need."""
    narrow = values.astype(np.int32)
    return values if np.count_nonzero(narrow != values) else narrow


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


def _is_readable(indices: jax.Array) -> bool:
    """False if the values are traced, or partly held by another process."""
    if isinstance(indices, jax.core.Tracer):
        return False
    return indices.is_fully_replicated or indices.is_fully_addressable


def fetch(indices: Indices | None) -> Indices | None:
    """Brings values to the host, if they can be read."""
    if not (isinstance(indices, jax.Array) and _is_readable(indices)):
        return indices
    return to_numpy(indices)


def freeze(indices: Indices) -> Hashable | None:
    """A cache key for concrete indices, which `thaw` undoes while they live. None if there is none.

    A JAX array cannot change, so it is known by its identity, without being read.
    """
    if isinstance(indices, jax.Array):
        # A weak reference hashes as its array would, but its bound method hashes by identity.
        return weakref.ref(indices).__call__ if _is_readable(indices) else None
    if type(indices) is np.ndarray and indices.size <= _MAX_FROZEN and not indices.dtype.hasobject:
        return indices.shape, indices.dtype, indices.tobytes()
    return None


def thaw(frozen: Any) -> Indices:
    return frozen() if callable(frozen) else np.ndarray(*frozen)
