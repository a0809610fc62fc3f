"""On a GPU, XLA passes a slice as a pointer into its parent, with only the element's alignment."""

import math

import jax
import numpy as np
import pytest
from differential import assert_matches_reference
from inputs import canvas, noise, small_integers
from jax.numpy import bfloat16, float32, uint8

OFFSETS = np.int32([[0, 0], [3, 16], [-2, 48], [14, -16], [9, 80], [5, 32]])
CU_SEQLENS = np.int32([0, 37, 37, 48])
# Tiles this many times as high are no small call.
LARGE = 300
PACKED, HEAD_TILES = (48, 2, 128), (5, 2, 16, 128)


def shifted(flat, shift, shape):
    return flat[shift : shift + math.prod(shape)].reshape(shape)


def box_operations(aligned, scale=1):
    offsets, shape = OFFSETS * (scale, 1), (4 * scale, 32)

    def operations(ops, dst, source):
        x, tiles = source(dst.shape), source((6, *shape))
        return [
            ops.tile_load(x, offsets, shape, aligned=aligned),
            ops.tile_store(dst, tiles, offsets, aligned=aligned),
            ops.tile_add(dst, tiles, offsets, aligned=aligned),
            ops.tile_copy(dst, x, offsets, offsets[::-1], shape, aligned=aligned),
        ]

    return operations


def row_operations(ops, dst, source):
    return [
        ops.ragged_load(source(PACKED), CU_SEQLENS, 16),
        ops.ragged_load(source((48, 8)), CU_SEQLENS, 16, head_major=True),
        ops.ragged_store(dst, source(HEAD_TILES), CU_SEQLENS, head_major=True),
        ops.pack(source((3, 40, 16)), CU_SEQLENS, 48),
    ]


@pytest.mark.parametrize(
    ("operations", "dst_shape"),
    [
        (box_operations(False), (16, 96)),
        (box_operations(True), (16, 96)),
        (box_operations(True, LARGE), (16 * LARGE, 96)),
        (row_operations, PACKED),
    ],
    ids=["boxes", "aligned_boxes", "large_boxes", "rows"],
)
@pytest.mark.parametrize(
    ("implementation", "dtype", "shifts"),
    [
        ("ffi", uint8, range(16)),
        ("ffi", bfloat16, (1, 2, 4)),
        pytest.param("ffi", float32, (1,), marks=pytest.mark.quick),
        ("xla", uint8, (1,)),
    ],
    ids=["ffi-uint8", "ffi-bfloat16", "ffi-float32", "xla-uint8"],
)
def test_sliced_sources(implementation, dtype, shifts, operations, dst_shape):
    def program(ops, dst, flat):
        return {
            shift: operations(ops, dst, lambda shape, shift=shift: shifted(flat, shift, shape))
            for shift in shifts
        }

    rng = np.random.default_rng(0)
    arrays = [
        small_integers(rng, shape, dtype)
        for shape in (dst_shape, (max(30_000, math.prod(dst_shape) + 16),))
    ]
    assert_matches_reference(program, implementation, {"shifted by": arrays})


@pytest.mark.parametrize("implementation", ["ffi"])
@pytest.mark.parametrize(
    ("shape", "tiles_shape", "store"),
    [
        ((16, 96), (6, 4, 32), lambda ops, *data: ops.tile_store(*data, OFFSETS)),
        ((16, 96), (6, 4, 32), lambda ops, *data: ops.tile_store(*data, OFFSETS, aligned=True)),
        ((16, 96), (6, 4, 32), lambda ops, *data: ops.tile_add(*data, OFFSETS)),
        (
            (16 * LARGE, 96),
            (6, 4 * LARGE, 32),
            lambda ops, *data: ops.tile_store(*data, OFFSETS * (LARGE, 1)),
        ),
        ((48, 256), (5, 16, 256), lambda ops, *data: ops.ragged_store(*data, CU_SEQLENS)),
    ],
    ids=["store", "aligned_store", "add", "large_store", "ragged_store"],
)
def test_sliced_destinations(implementation, shape, tiles_shape, store):
    pitch = math.prod(shape) + 17

    def program(ops, flat, tiles):
        flat = flat.copy()
        for start in range(0, 16 * pitch, pitch):
            stored = store(ops, shifted(flat, start, shape), tiles).ravel()
            if isinstance(flat, np.ndarray):
                flat[start : start + stored.size] = stored
            else:
                flat = jax.lax.dynamic_update_slice(flat, stored, (start,))
        return flat

    rng = np.random.default_rng(0)
    arrays = canvas(rng, (16 * pitch,), uint8), noise(rng, tiles_shape, uint8)
    assert_matches_reference(program, implementation, {"every shift": arrays})


def test_sliced_indices(implementation):
    def program(ops, x, indices):
        offsets, extents = shifted(indices, 1, (300, 2)), shifted(indices, 3, (300, 2))
        tiles = ops.tile_load(x, offsets, (3, 4), extents=extents)
        return (
            ops.tile_store(x, tiles, offsets[::-1], extents=extents),
            ops.ragged_load(x, indices[1:302], 4, lengths=indices[3:303]),
        )

    rng = np.random.default_rng(0)
    indices = (np.arange(603) // 4 + rng.integers(-3, 4, 603)).astype(np.int32)
    arrays = noise(rng, (150, 150), float32), indices
    assert_matches_reference(program, implementation, {"rising": arrays})
