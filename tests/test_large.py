"""Counts and sizes at which 32-bit arithmetic, grid limits or quadratic work would show."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from differential import package
from inputs import new_like, noise, small_integers
from reference import assert_same_bits

# The bounds on time and memory are the kernels': the XLA forms may need several times the array.
kernels = package("ffi")


class Pattern:
    """A huge array that is made on the device, and whose rows the host can recompute."""

    def __init__(self, shape, dtype):
        rng = np.random.default_rng(0)
        self.rows = rng.integers(256, size=(shape[0], *[1] * (len(shape) - 1))).astype(dtype)
        self.columns = rng.integers(256, size=shape[1:]).astype(dtype)

    def on_device(self):
        return jax.jit(jnp.add)(self.rows, self.columns)

    def __getitem__(self, rows):
        return self.rows[rows] + self.columns


@pytest.mark.large
def test_a_tile_past_2_gib(ops):
    x = Pattern((23200, 23200), np.float32)
    assert_same_bits(ops.tile_load(x.on_device(), [23168, 23168], (32, 32)), x[23168:][:, 23168:])


@pytest.mark.large
@pytest.mark.parametrize("count", [20, 3000], ids=["scanned", "planned"])
def test_boxes_past_4_gib(count):
    height, width, strip, tile = 66_000, 65_537, 60, (9, 301)
    rng = np.random.default_rng(0)
    offsets = rng.integers((0, -300), (strip, width), (count, 2), np.int32)
    tiles = noise(rng, (count, *tile), np.uint8)

    def update(ops, x, offsets):
        loaded = ops.tile_load(x, offsets, tile, mode="edge")
        x = ops.tile_store(x, tiles ^ loaded, offsets[::-1])
        x = ops.tile_add(x, tiles, offsets + 1)
        return ops.tile_copy(x, x, offsets + 2, offsets, tile)

    pattern = Pattern((height, width), np.uint8)
    in_place = jax.jit(lambda *arrays: update(kernels, *arrays), donate_argnums=0)
    updated = in_place(pattern.on_device(), offsets + np.int32([height - strip, 0]))
    assert_same_bits(updated[-strip:], update(reference, pattern[-strip:], offsets))
    # Addresses that wrapped at 2^32 would land here.
    assert_same_bits(updated[:500], pattern[:500])


@pytest.mark.large
@pytest.mark.parametrize("operation", ["tile_store", "tile_add"])
def test_a_new_array_past_4_gib_is_zero_outside_its_tiles(operation):
    dst, tile = jax.ShapeDtypeStruct((3, 40_000, 40_001), np.uint8), np.full((3, 5, 7), 9, np.uint8)
    result = np.asarray(getattr(kernels, operation)(dst, tile, [39_995, 39_994], axes=(1, 2)))
    assert_same_bits(result[:, -5:, -7:], tile)
    assert np.count_nonzero(result) == tile.size


@pytest.mark.large
def test_tiles_past_4_gib_in_all():
    count, tile = 4200, (1024, 1025)
    x = noise(np.random.default_rng(0), (1100, 1100), np.uint8)
    offsets = np.random.default_rng(1).integers(-50, 100, (count, 2), np.int32)
    tiles = kernels.tile_load(x, offsets, tile)
    last = reference.tile_load(x, offsets[-3:], tile)
    assert_same_bits(tiles[-3:], last)

    extents = np.where(np.arange(count)[:, None] < count - 3, 0, tile)
    for operation in ("tile_store", "tile_add"):
        assert_same_bits(
            getattr(kernels, operation)(x, tiles, offsets[::-1], extents=extents),
            getattr(reference, operation)(x, last, offsets[2::-1]),
        )


@pytest.mark.large
@pytest.mark.parametrize(
    ("total", "row", "head_major"),
    [(524_352, (32, 128), False), (1_048_640, (32, 128), True), (1_048_640, (256, 16), True)],
    ids=["past_2_gi_elements", "past_4_gib_by_head", "past_4_gib_transposed"],
)
def test_rows_of_a_huge_array(total, row, head_major):
    pattern, cu_seqlens = Pattern((total, *row), np.int8), [0, total - 64, total]

    def last_tile_and_stored_rows():
        x = pattern.on_device()
        tiles = kernels.ragged_load(x, cu_seqlens, 64, num_tiles=total // 64, head_major=head_major)
        x.delete()
        gaps = {"lengths": [total - 69, 61], "head_major": head_major}
        stored = kernels.ragged_store(new_like(x), tiles, cu_seqlens, **gaps)
        return tiles[-1], stored[:100], stored[-100:]

    last_tile, last_rows = pattern[-64:], pattern[-100:]
    last_rows[-69:-64] = last_rows[-3:] = 0
    expected = last_tile.swapaxes(0, 1) if head_major else last_tile, pattern[:100], last_rows
    # A failure's traceback keeps this frame alive, so the huge arrays live in another.
    assert_same_bits(last_tile_and_stored_rows(), expected)


@pytest.mark.large
def test_the_longest_tiled_axis():
    size = 2**31 - 1
    tile, end = np.uint8([1, 2, 3, 4]), [size - 2]
    x = kernels.tile_add(jax.ShapeDtypeStruct((size,), np.uint8), tile, end, mode="wrap")
    assert_same_bits(kernels.tile_load(x, end, (4,), mode="wrap"), tile)
    assert_same_bits(kernels.tile_load(x, end, (4,), mode="edge"), np.uint8([1, 2, 2, 2]))
    x = jax.jit(lambda x: kernels.tile_store(x, tile + 4, [size - 1]), donate_argnums=0)(x)
    assert_same_bits(kernels.tile_load(x, end, (4,)), np.uint8([1, 5, 0, 0]))
    assert_same_bits(kernels.unpack(x, [size - 3, size], 4), np.uint8([[0, 1, 5, 0]]))


@pytest.mark.parametrize(
    ("count", "size", "spread"),
    [
        pytest.param(10_000_000, 12_000_000, 11_999_999, marks=pytest.mark.large),
        (1_000_000, 100, 1),
        (1_000_000, 20_000_000, 1),
    ],
    ids=["ten_million_tiles", "a_million_on_one_spot", "a_million_on_one_spot_of_a_big_array"],
)
def test_millions_of_tiles(count, size, spread):
    rng = np.random.default_rng(0)
    offsets = rng.integers(spread, size=(count, 1), dtype=np.int32)
    x, tiles = small_integers(rng, (size,), np.float32), small_integers(rng, (count, 2), np.float32)

    @jax.jit
    def run(x, tiles, offsets):
        stored, pullback = jax.vjp(lambda tiles: kernels.tile_store(x, tiles, offsets), tiles)
        return {
            "load": kernels.tile_load(x, offsets, (2,)),
            "add": kernels.tile_add(x, tiles, offsets),
            "store": stored,
            "winners": pullback(jnp.ones_like(x))[0],
        }

    cells = offsets + np.arange(2, dtype=np.int32)
    elements = np.arange(cells.size, dtype=np.int32).reshape(cells.shape)
    last_writer = np.full(size, -1, np.int32)
    np.maximum.at(last_writer, cells.ravel(), elements.ravel())
    expected = {
        "load": x[cells],
        "add": x + np.bincount(cells.ravel(), tiles.ravel(), size).astype(np.float32),
        "store": np.where(last_writer < 0, x, tiles.ravel()[last_writer]),
        "winners": (last_writer[cells] == elements).astype(np.float32),
    }
    assert_same_bits(run(x, tiles, offsets), expected)


@pytest.mark.parametrize(
    ("sequences", "giant"),
    [pytest.param(10_000_000, 0, marks=pytest.mark.large), (100_000, 5_000_000)],
    ids=["ten_million_sequences", "one_sequence_holds_nearly_all_rows"],
)
def test_millions_of_rows(sequences, giant):
    rng = np.random.default_rng(0)
    lengths = rng.integers(4, size=sequences, dtype=np.int32)
    lengths[sequences // 3] = giant
    cu_seqlens = np.cumsum(np.insert(lengths, 0, 0), dtype=np.int32)
    x = noise(rng, (int(cu_seqlens[-1]),), np.uint16)

    @jax.jit
    def run(x, cu_seqlens):
        tiles = kernels.ragged_load(x, cu_seqlens, 2)
        padded = kernels.unpack(x, cu_seqlens, 3, truncate=True)
        return {
            "load": tiles,
            "store": kernels.ragged_store(new_like(x), tiles, cu_seqlens),
            "unpack": padded,
            "pack": kernels.pack(padded, cu_seqlens, len(x), truncate=True),
        }

    position = np.arange(len(x), dtype=np.int32) - np.repeat(cu_seqlens[:-1], lengths)
    tiles = np.zeros((reference.most_tiles(sequences, len(x), 2), 2), x.dtype)
    tiles[np.cumsum(position % 2 == 0) - 1, position % 2] = x
    padded = np.zeros((sequences, 3), x.dtype)
    padded[np.arange(3) < lengths[:, None]] = x[position < 3]
    expected = {"load": tiles, "store": x, "unpack": padded, "pack": x * (position < 3)}
    assert_same_bits(run(x, cu_seqlens), expected)


def test_more_batch_items_than_a_grid_axis_holds():
    rng = np.random.default_rng(0)
    x = small_integers(rng, (70_000, 6), np.float32)
    starts = rng.integers(5, size=(len(x), 1), dtype=np.int32)

    def keep_a_pair(x, start):
        pair, cu_seqlens = kernels.tile_load(x, start, (2,)), start + np.int32([0, 2])
        return (
            kernels.tile_store(new_like(x), pair, start),
            kernels.tile_add(new_like(x), pair, start),
            kernels.pack(kernels.unpack(x, cu_seqlens, 2), cu_seqlens, 6),
        )

    expected = np.where((np.arange(6) >= starts) & (np.arange(6) < starts + 2), x, 0)
    assert_same_bits(jax.jit(jax.vmap(keep_a_pair))(x, starts), (expected,) * 3)
