"""What the XLA forms share: exact moves of any dtype, and batch axes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_tiles._dtypes import element_bits, is_narrow_float


def _carrier(dtype: Any) -> np.dtype:
    """XLA may widen narrow floats to move them, which changes NaNs; it never does so to words."""
    if is_narrow_float(dtype):
        return jnp.dtype(getattr(jnp, f"uint{element_bits(dtype)}", dtype))
    return dtype


def to_bits(array: Any) -> jax.Array:
    """`array` in a dtype that XLA moves unchanged. A `ShapeDtypeStruct` gives all-zero bits."""
    if isinstance(array, jax.ShapeDtypeStruct):
        return jnp.zeros(array.shape, _carrier(array.dtype))
    return from_bits(array, _carrier(array.dtype))


def from_bits(bits: jax.Array, dtype: Any) -> jax.Array:
    return bits if bits.dtype == dtype else lax.bitcast_convert_type(bits, dtype)


def fill_bits(fill: bytes, dtype: Any) -> np.ndarray:
    return np.frombuffer(fill, _carrier(dtype)).reshape(())


def over_batch(function: Callable[..., Any], batch_rank: int, *operands: Any) -> Any:
    """Maps `function` over the leading axes, along which an operand of size 1 is shared."""
    if batch_rank == 0:
        return function(*operands)
    (size,) = jnp.broadcast_shapes(*[a.shape[:1] for a in operands if a is not None])
    in_axes = [0 if a is not None and a.shape[0] == size else None for a in operands]
    squeezed = [
        lax.squeeze(a, [0]) if a is not None and axis is None else a
        for a, axis in zip(operands, in_axes, strict=True)
    ]
    return jax.vmap(lambda *item: over_batch(function, batch_rank - 1, *item), in_axes)(*squeezed)
