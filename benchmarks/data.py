"""Random data, drawn on the device by one elementwise kernel, which compiles quickly."""

import math

import jax
import jax.numpy as jnp
from jax import lax


def _random_bits(shape: tuple[int, ...], seed: jax.Array) -> jax.Array:
    """A multiply-and-shift hash of each element's position."""
    bits = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape) + seed * jnp.uint32(0x9E3779B9)
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        bits = (bits ^ (bits >> 15)) * jnp.uint32(multiplier)
    return bits ^ (bits >> 16)


def random_array(like: jax.ShapeDtypeStruct, seed: jax.Array, whole: jax.Array) -> jax.Array:
    """Any integers, or floats in [-1, 1); if `whole`, floats are whole numbers from -3 to 3."""
    if jnp.issubdtype(like.dtype, jnp.complexfloating):
        part = jax.ShapeDtypeStruct(like.shape, jnp.finfo(like.dtype).dtype)
        return lax.complex(random_array(part, seed, whole), random_array(part, ~seed, whole))
    bits = _random_bits(like.shape, seed)
    if jnp.issubdtype(like.dtype, jnp.integer):
        return bits.astype(like.dtype)
    uniform = lax.bitcast_convert_type(bits, jnp.int32).astype(jnp.float32) / 2.0**31
    return jnp.where(whole, jnp.round(3 * uniform), uniform).astype(like.dtype)
