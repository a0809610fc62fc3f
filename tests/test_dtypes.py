"""Copies keep every bit of every dtype."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from differential import assert_matches_reference, package
from hlo import kernel_calls
from inputs import FLOAT8, SUB_BYTE, WHOLE_BYTE, new_like, noise
from reference import assert_same_bits

from jax_tiles import _lowering

OFFSETS = np.int32([[-2, 3], [5, 5], [6, 7], [14, 13], [0, -4]])
CU_SEQLENS = np.int32([1, 7, 7, 15])


def every_copy(ops, x, dst):
    tiles = ops.tile_load(x, OFFSETS, (4, 6))
    rows = ops.ragged_load(x, CU_SEQLENS, 4, head_major=True)
    padded = ops.unpack(x, CU_SEQLENS, 9, padding_side="left")
    return {
        "tile_load": tiles,
        "tile_store": ops.tile_store(dst, tiles, OFFSETS[::-1]),
        "tile_copy": ops.tile_copy(new_like(x), x, OFFSETS, OFFSETS[::-1], (4, 6)),
        "ragged_load": rows,
        "ragged_store": ops.ragged_store(dst, rows, CU_SEQLENS, head_major=True),
        "unpack": padded,
        "pack": ops.pack(padded, CU_SEQLENS, 16, padding_side="left"),
    }


def check_every_copy(implementation, dtype):
    rng = np.random.default_rng(0)
    arrays = [noise(rng, (16, 16), dtype) for _ in range(2)]
    with jax.enable_x64(np.dtype(dtype).itemsize >= 8):
        assert_matches_reference(every_copy, implementation, {"noise": arrays})


@pytest.mark.parametrize("dtype", [jnp.bool_, *WHOLE_BYTE])
def test_copies_keep_random_bits(implementation, dtype):
    check_every_copy(implementation, dtype)


@pytest.mark.parametrize("dtype", SUB_BYTE)
def test_sub_byte_dtypes_fall_back_to_xla(dtype):
    check_every_copy(None, dtype)


def test_a_dtype_newer_than_the_kernels_falls_back_to_xla(monkeypatch):
    monkeypatch.setattr(_lowering, "KERNEL_DTYPES", _lowering.KERNEL_DTYPES - {"float16"})
    x = np.ones((7, 13), np.float16)  # No other test has compiled this shape.
    compiled = jax.jit(lambda x: package(None).tile_load(x, [1], (2,))).lower(x).compile()
    assert not kernel_calls(compiled)
    assert_same_bits(compiled(x), x[1:3])
    with pytest.raises(ValueError, match="float16 is newer than the kernels"):
        package("ffi").tile_load(x, [1], (2,))


@pytest.mark.parametrize("dtype", [*FLOAT8, jnp.float16, jnp.bfloat16])
def test_every_bit_pattern_of_a_narrow_float_survives(ops, dtype):
    size = np.dtype(dtype).itemsize
    count = 256**size
    x = np.arange(count, dtype=f"u{size}").view(dtype)

    @jax.jit
    def round_trips(x, offsets, cu_seqlens):
        tiles, rows = ops.tile_load(x, offsets, (count,)), ops.ragged_load(x, cu_seqlens, 100)
        stored = ops.tile_store(new_like(x), tiles, offsets)
        return stored, ops.ragged_store(new_like(x), rows, cu_seqlens)

    offsets, cu_seqlens = np.int32([[-5], [7]]), np.int32([0, 33, count])
    assert_same_bits(round_trips(x, offsets, cu_seqlens), (x, x))


@pytest.mark.parametrize("dtype", [jnp.float8_e5m2, jnp.float16, jnp.bfloat16, jnp.float32])
@pytest.mark.parametrize("width", [3, 46])
def test_choosing_between_data_and_fill_keeps_nans_and_denormals(implementation, dtype, width):
    """In the scalar end of a vectorized loop, a compiler may widen a float to select it."""

    def program(ops, x, offsets, cu_seqlens):
        return (
            ops.tile_load(x, offsets, (600,), fill_value=1),
            ops.tile_copy(new_like(x), x, offsets + 1, offsets, (600,), fill_value=1),
            ops.ragged_load(x, cu_seqlens, 64, fill_value=1),
            ops.unpack(x, cu_seqlens, 700, padding_side="left", fill_value=1),
        )

    x = noise(np.random.default_rng(0), (1200, width), dtype)
    arrays = x, np.int32([[-5], [610]]), np.int32([0, 500, 1200])
    assert_matches_reference(program, implementation, {"noise": arrays})


@pytest.mark.parametrize("generator", ["threefry2x32", "rbg"])
def test_prng_keys_are_copied_as_their_data(implementation, generator):
    keys = [jax.random.split(jax.random.key(seed, impl=generator), (16, 16)) for seed in (0, 1)]
    copied = jax.jit(lambda *keys: every_copy(package(implementation), *keys))(*keys)
    assert {leaf.dtype for leaf in copied.values()} == {keys[0].dtype}

    expected = every_copy(reference, *map(jax.random.key_data, keys))
    assert_same_bits(jax.tree.map(jax.random.key_data, copied), expected)
