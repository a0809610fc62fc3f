"""`fill_value`: from the caller's scalars to the bytes of one element of each leaf."""

import math
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_tiles._dtypes import is_key
from jax_tiles._host import to_numpy

Fill = tuple[Any, tuple[int | tuple[np.dtype, bytes], ...]]
"""A hashable `fill_value`: its structure and scalars. Floats are bits: -0.0 == 0.0, NaN != NaN."""

_LEAF = jax.tree.structure(0)


def freeze(fill_value: Any) -> Fill:
    # Flattening costs a fifth of an eager call's Python. None is no number; deeper down, it matches
    # a None in the data.
    if fill_value is None or isinstance(fill_value, (int, float)):
        return _LEAF, (_freeze_scalar(fill_value),)
    scalars, structure = jax.tree_util.tree_flatten(fill_value)
    return structure, tuple(map(_freeze_scalar, scalars))


def for_leaves(fill: Fill, data: Any) -> list[bytes]:
    structure, scalars = fill
    try:
        numbers = structure.unflatten(range(len(scalars)))
        numbers = jax.tree.leaves(jax.tree.broadcast(numbers, data))
    except ValueError:
        numbers = []
    leaves = jax.tree.leaves(data)
    if len(numbers) != len(leaves):
        raise ValueError(
            f"fill_value has structure {structure}; pass one scalar, or a prefix of the data's "
            f"structure, {jax.tree.structure(data)}."
        )
    return [
        _encode(scalars[number], jax.typeof(leaf).dtype)
        for number, leaf in zip(numbers, leaves, strict=True)
    ]


def zero(dtype: Any) -> bytes:
    return bytes(dtype.itemsize)


def _freeze_scalar(value: Any) -> int | tuple[np.dtype, bytes]:
    if isinstance(value, int):
        return int(value)
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"fill_value is traced ({value!r}); pass a Python or NumPy scalar, as a static value "
            "under jit, or apply jnp.where to the result."
        )
    if isinstance(value, jax.Array) and is_key(value.dtype):
        raise TypeError("fill_value is a PRNG key; keys take only 0, for all-zero bits.")
    scalar = to_numpy(value)
    if scalar.ndim or not (scalar.dtype.kind in "bf" or jnp.issubdtype(scalar.dtype, jnp.number)):
        raise TypeError(f"fill_value is {value!r}; pass a number, or a pytree of numbers.")
    return scalar.dtype, scalar.tobytes()


def _encode(scalar: int | tuple[np.dtype, bytes], dtype: Any) -> bytes:
    value: Any = scalar
    if not isinstance(scalar, int):
        source, bits = scalar
        if not is_key(dtype) and source == dtype:
            return bits
        value = np.frombuffer(bits, source)[0].item()

    if is_key(dtype):
        if value != 0:
            raise ValueError(f"fill_value is {value!r}; PRNG keys take only 0, for all-zero bits.")
        return zero(np.dtype(np.uint32))
    if jnp.issubdtype(dtype, jnp.complexfloating):
        parts = [_float_bits(part, jnp.finfo(dtype).dtype) for part in (value.real, value.imag)]
    elif value.imag != 0:
        parts = [None]
    elif jnp.issubdtype(dtype, jnp.floating):
        parts = [_float_bits(value.real, dtype)]
    else:
        parts = [_integer_bits(value.real, dtype)]
    if None in parts:
        raise ValueError(f"fill_value is {value!r}, which {dtype} cannot hold; pass one it can.")
    return b"".join(filter(None, parts))


def _integer_bits(value: Any, dtype: np.dtype) -> bytes | None:
    least, most = (0, 1) if dtype.kind == "b" else (jnp.iinfo(dtype).min, jnp.iinfo(dtype).max)
    if not (least <= value <= most and value == int(value)):
        return None
    return np.asarray(int(value), dtype).tobytes()


def _float_bits(value: Any, dtype: np.dtype) -> bytes | None:
    if value != 0 and value == value and abs(value) != math.inf:
        rounded = _round(abs(Fraction(*value.as_integer_ratio())), jnp.finfo(dtype))
        if rounded > float(jnp.finfo(dtype).max):
            return None
        nearest = -float(rounded) if value < 0 else float(rounded)
    else:
        nearest = float(value)
    with np.errstate(all="ignore"):
        element = np.asarray(nearest).astype(dtype)
    if np.array_equal(float(element), nearest, equal_nan=True):
        return element.tobytes()
    return zero(dtype) if value == 0 else None


def _round(magnitude: Fraction, info: Any) -> Fraction:
    """Rounds once, to even. NumPy's casts go through float64 or float32, and so round twice."""
    exponent = magnitude.numerator.bit_length() - magnitude.denominator.bit_length()
    spacing = Fraction(2) ** (max(exponent, int(info.minexp)) - int(info.nmant))
    return round(magnitude / spacing) * spacing
