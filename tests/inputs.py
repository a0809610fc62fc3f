"""Seeded arrays that make a misplaced or unwritten byte show."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from reference import bits

INT32 = np.iinfo(np.int32)

FLOAT8 = [getattr(jnp, name) for name in dir(jnp) if name.startswith("float8_")]
INTEGERS = [getattr(jnp, f"{sign}int{size}") for sign in ("", "u") for size in (8, 16, 32, 64)]
WIDE_FLOATS = [jnp.float32, jnp.float64, jnp.complex64, jnp.complex128]
WHOLE_BYTE = [*INTEGERS, *FLOAT8, jnp.float16, jnp.bfloat16, *WIDE_FLOATS]
SUB_BYTE = [jnp.int2, jnp.uint2, jnp.int4, jnp.uint4, jnp.float4_e2m1fn]


def noise(rng, shape, dtype):
    """Random bit patterns, so floats include NaNs with payloads and denormals."""
    dtype = np.dtype(dtype)
    raw = rng.integers(2**64, size=math.prod(shape) * dtype.itemsize // 8 + 1, dtype=np.uint64)
    raw = raw.view(np.uint8)[: math.prod(shape) * dtype.itemsize]
    used_bits = 1 if dtype == np.bool_ else jax.dtypes.itemsize_bits(dtype)
    if used_bits < 8:
        raw = raw % (1 << used_bits)
    return raw.view(dtype).reshape(shape)


def canvas(rng, shape, dtype):
    """A destination full of NaNs with random payloads, or of noise where the dtype has none."""
    array = noise(rng, shape, dtype)
    if jnp.issubdtype(dtype, jnp.floating) and array.itemsize > 1:
        bits(array)[...] |= bits(np.array(np.nan, dtype))
    return array


def small_integers(rng, shape, dtype):
    """Values whose sums are exact in float32, in any order."""
    values = rng.integers(-8, 9, shape, np.int8)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        values = values + 1j * rng.integers(-8, 9, shape)
    return values.astype(dtype)


def counting(*shape):
    return jnp.arange(1, math.prod(shape) + 1, dtype=jnp.float32).reshape(shape)


def minus_ones(*shape):
    return jnp.full(shape, -1.0, jnp.float32)


def size_up_to(rng, limit):
    """A size from 1 to `limit`, with each order of magnitude equally likely."""
    return int(np.exp(rng.uniform(0, np.log(max(limit, 1) + 1))))


def float_like(dtype):
    """The float of the same size, for gradients."""
    return {1: jnp.float8_e5m2, 2: jnp.bfloat16, 4: jnp.float32}[np.dtype(dtype).itemsize]


def new_like(array):
    return jax.ShapeDtypeStruct(array.shape, array.dtype)


def with_wild_values(rng, indices, share=0.3):
    """Replaces a share of the indices by values that overflow careless 32-bit arithmetic."""
    extremes = [INT32.min, INT32.min + 3, -(2**30), -(2**16), -1, 2**16, 2**30, INT32.max - 2]
    shape = np.shape(indices)
    wild = np.where(
        rng.random(shape) < 0.7,
        rng.choice([*extremes, INT32.max], shape),
        rng.integers(INT32.min, INT32.max, shape),
    )
    return np.where(rng.random(shape) < share, wild, indices).astype(np.int32)
