"""Calls past a limit are refused while tracing, whichever transformation takes them there."""

import jax
import jax.numpy as jnp
import pytest

import jax_tiles as jt
from jax_tiles import _kernels

ORDERED = _kernels.MAX_ORDERED_TILES
X = jax.ShapeDtypeStruct((8,), jnp.float32)


def indices(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.int32)


def load(x, offsets):
    return jt.tile_load(x, offsets, (1,) * x.ndim)


def test_tiled_axes():
    def trace(k):
        return jax.eval_shape(load, jax.ShapeDtypeStruct((2,) * k, X.dtype), indices(k))

    assert trace(_kernels.MAX_TILED_AXES).size == 1
    with pytest.raises(ValueError, match="tiled axes, and the limit is"):
        trace(_kernels.MAX_TILED_AXES + 1)


def test_nested_vmaps():
    def trace(depth):
        function, batch = load, (2,) * depth
        for _ in range(depth):
            function = jax.vmap(function)
        x = jax.ShapeDtypeStruct((*batch, 8), X.dtype)
        return jax.eval_shape(function, x, indices(*batch, 1))

    assert trace(_kernels.MAX_BATCH_AXES).size == 2**_kernels.MAX_BATCH_AXES
    with pytest.raises(ValueError, match="vmaps, and the limit is"):
        trace(_kernels.MAX_BATCH_AXES + 1)


def test_tiles():
    assert jax.eval_shape(load, X, indices(_kernels.MAX_TILES, 1)).size == _kernels.MAX_TILES
    with pytest.raises(ValueError, match="tiles, counting those of any vmap"):
        jax.eval_shape(jax.vmap(load, (None, 0)), X, indices(2, 2**30, 1))


@pytest.mark.parametrize(
    "ordered",
    [
        lambda x, at: jt.tile_store(x, load(x, at), at),
        lambda x, at: jt.tile_add(x, load(x, at), at),
        jax.grad(lambda x, at: load(x, at).sum()),
    ],
    ids=["store", "add", "gradient"],
)
def test_ordered_tiles(ordered):
    assert jax.eval_shape(ordered, X, indices(ORDERED, 1)).shape == X.shape
    with pytest.raises(ValueError, match="tiles to order"):
        jax.eval_shape(ordered, X, indices(ORDERED + 1, 1))


def test_disjoint_tiles_need_no_order():
    def store(x, at):
        return jt.tile_store(x, load(x, at), at, disjoint=True)

    assert jax.eval_shape(store, X, indices(ORDERED + 1, 1)).shape == X.shape


def test_sequences():
    def trace(count):
        return jax.eval_shape(lambda x, cu: jt.unpack(x, cu, 1), X, indices(count + 1))

    assert trace(_kernels.MAX_SEQUENCES).size == _kernels.MAX_SEQUENCES
    with pytest.raises(ValueError, match="sequences, counting those of any vmap"):
        trace(_kernels.MAX_SEQUENCES + 1)
