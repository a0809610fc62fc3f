"""The arithmetic of `tile_add`: every numeric dtype, rounding, and the same bits on every run."""

import box_cases
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from box_cases import Boxes
from differential import assert_matches_reference, each_way, each_way_and_xla
from inputs import FLOAT8, INTEGERS, SUB_BYTE, WIDE_FLOATS, new_like, noise, small_integers
from reference import assert_same_bits

import jax_tiles as jt

NARROW_FLOATS = [*FLOAT8, jnp.float16, jnp.bfloat16]


def with_one_nan(array):
    """Which NaN a sum gives is up to the hardware."""
    array = np.array(array)
    array[np.isnan(array.astype(np.float32))] = np.nan
    return array


def addends(rng, shape, dtype):
    if jnp.issubdtype(dtype, jnp.integer):
        return noise(rng, shape, dtype)  # Nearly every sum wraps.
    if dtype in FLOAT8:
        # Positive, as e8m0 has no sign, and small enough to keep most sums finite.
        return rng.choice([0.125, 0.25, 0.5], shape).astype(dtype)
    return small_integers(rng, shape, dtype)


def check_sums(implementation, boxes):
    def program(ops, dst, tiles, offsets):
        return ops.tile_add(dst, tiles, offsets), ops.tile_add(dst, tiles, offsets, mode="wrap")

    rng = np.random.default_rng(0)
    data = [addends(rng, shape, boxes.dtype) for shape in (boxes.array, boxes.tiles)]
    offsets = boxes.indices(box_cases.scattered(rng, boxes))
    with jax.enable_x64(np.dtype(boxes.dtype).itemsize >= 8):
        assert_matches_reference(program, implementation, {"scattered": (*data, offsets)})


@each_way_and_xla
@pytest.mark.parametrize("dtype", [*INTEGERS, *NARROW_FLOATS, *WIDE_FLOATS])
def test_every_numeric_dtype(implementation, dtype):
    check_sums(implementation, Boxes(dtype, (23, 37), (5, 19), (40,)))


@each_way
@pytest.mark.parametrize("dtype", [*INTEGERS[:4], jnp.float16, jnp.bfloat16, *WIDE_FLOATS])
@pytest.mark.parametrize(
    ("array", "tile", "count"),
    [
        ((70, 16), (30,), 2100),
        ((400, 501), (3, 7), 1100),
        ((100, 101), (3, 7), 1100),
        ((30, 31, 16), (3, 2), 300),
        ((500,), (2,), 1100),
    ],
    ids=["deep", "sparse", "dense", "packs", "specks"],
)
def test_planned_sums_of_every_width(implementation, dtype, array, tile, count):
    check_sums(implementation, Boxes(dtype, array, tile, (count,)))


@pytest.mark.parametrize("dtype", SUB_BYTE)
def test_sub_byte_dtypes_fall_back_to_xla(dtype):
    check_sums(None, Boxes(dtype, (23, 37), (5, 19), (20,)))


def is_float32_denormal(values):
    return (np.abs(values) < np.finfo(np.float32).tiny) & (values != 0)


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_narrow_floats_round_overflow_and_make_nans_as_float32_does(ops, dtype):
    """Every pair of 8-bit floats; for 16 bits, every value against partners near and far."""
    if dtype in FLOAT8:
        codes = np.meshgrid(*[np.arange(256, dtype=np.uint8)] * 2)
    else:
        first = np.tile(np.arange(2**16, dtype=np.uint16), (16, 1))
        distances = noise(np.random.default_rng(0), first.shape, np.uint16)
        codes = first, first ^ (distances >> np.arange(16, dtype=np.uint16)[:, None])
    dst, tile = (np.array(code).view(dtype) for code in codes)

    # XLA flushes float32 denormals on some devices.
    with np.errstate(all="ignore"):
        wide = [dst.astype(np.float32), tile.astype(np.float32)]
        flushed = is_float32_denormal(np.stack([*wide, wide[0] + wide[1]])).any(axis=0)
    dst[flushed] = tile[flushed] = 1

    expected = reference.tile_add(dst, tile, [0, 0])
    assert_same_bits(with_one_nan(ops.tile_add(dst, tile, [0, 0])), with_one_nan(expected))


@pytest.mark.parametrize(
    ("dtype", "start", "count", "expected"),
    [
        (jnp.bfloat16, 0, 1024, 1024),
        (jnp.bfloat16, 1, 257, 258),  # Rounding the tiles' sum before adding `dst` gives 256.
        (jnp.float16, 1, 2049, 2050),
        (jnp.float8_e4m3fn, 1, 17, 18),
        (jnp.float8_e5m2, 0, 1024, 1024),
    ],
)
def test_narrow_floats_are_rounded_once(ops, dtype, start, count, expected):
    ones, offsets = np.ones((count, 1), dtype), np.zeros((count, 1), np.int32)
    total = ops.tile_add(np.full(1, start, dtype), ones, offsets)
    assert_same_bits(total, np.full(1, expected, dtype))


def test_a_running_sum_may_exceed_the_narrow_range(ops):
    tiles = np.float16([[60_000]] * 3 + [[-60_000]] * 3)
    assert_same_bits(ops.tile_add(np.float16([5]), tiles, [[0]] * 6), np.float16([5]))


@each_way_and_xla
@pytest.mark.parametrize("dtype", [jnp.float8_e5m2, jnp.bfloat16, jnp.float32, jnp.complex64])
@pytest.mark.parametrize("count", [6, 400])
def test_cells_that_no_tile_touches_keep_their_bits(ops, dtype, count):
    rng = np.random.default_rng(0)
    boxes = Boxes(dtype, (90, 101), (4, 9), (count,))
    offsets = boxes.indices(box_cases.scattered(rng, boxes))
    extents = boxes.indices(box_cases.draw_extents(rng, boxes, box_cases.scattered))
    tiles = small_integers(rng, boxes.tiles, dtype)

    dst = noise(rng, boxes.array, dtype)
    dst[::3] = -0.0
    covers = np.ones(boxes.tiles, bool)
    dst[reference.tile_store(np.zeros(dst.shape, bool), covers, offsets, extents=extents)] = 1
    assert_same_bits(
        ops.tile_add(dst, tiles, offsets, extents=extents),
        reference.tile_add(dst, tiles, offsets, extents=extents),
    )


@pytest.mark.parametrize(
    ("boxes", "place"),
    [
        (Boxes(jnp.float32, (40, 40), (8, 8), (20_000,)), box_cases.one_spot),
        (Boxes(jnp.float32, (60, 61), (16, 20), (150,)), box_cases.scattered),
        (Boxes(jnp.float32, (1000, 1051), (37, 33), (1000,)), box_cases.scattered),
        (Boxes(jnp.float32, (200, 201), (16, 20), (9000,)), box_cases.scattered),
        (Boxes(jnp.float32, (1200, 1201), (4, 6), (5000,)), box_cases.piles),
    ],
    ids=["one_spot", "scanned", "planned_in_one_block", "dense", "hashed"],
)
@each_way  # The XLA form promises no order on a GPU.
def test_sums_have_the_same_bits_on_every_run_and_at_any_address(implementation, boxes, place):
    rng = np.random.default_rng(0)
    tiles, offsets = rng.standard_normal(boxes.tiles, np.float32), boxes.indices(place(rng, boxes))
    dst = np.zeros(boxes.array, np.float32)

    @jax.jit
    def add(tiles, offsets):
        return jt.tile_add(new_like(dst), tiles, offsets, implementation=implementation)

    first = add(tiles, offsets)
    exact = reference.tile_add(dst.astype(np.float64), tiles, offsets)
    np.testing.assert_allclose(first, exact, atol=1e-2)
    for _ in range(19):
        assert_same_bits(add(tiles, offsets), first)

    add_shifted = jax.jit(lambda flat, offsets: add(flat[1:].reshape(tiles.shape), offsets))
    assert_same_bits(add_shifted(np.insert(tiles.ravel(), 0, 0), offsets), first)
