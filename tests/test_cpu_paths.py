"""The CPU handlers' own paths, on shapes chosen to reach each one."""

import box_cases
import jax
import numpy as np
import pytest
from box_cases import Boxes, inside, piles, scattered, shifted_grid, wild
from differential import assert_matches_reference
from inputs import canvas, new_like, noise, small_integers
from jax.numpy import bfloat16, float8_e4m3fn, float16, float32, uint8
from subprocesses import run_script


@pytest.fixture(autouse=True)
def on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def in_order(rng, boxes):
    """Long stretches of tiles are then wholly inside a region, or wholly far from it."""
    offsets = scattered(rng, boxes)
    return offsets[np.lexsort(offsets.T[::-1])]


def on_the_far_borders(rng, boxes):
    """On each axis, a tile is as likely to cross the end of the array as to lie inside it."""
    crossing = boxes.sizes - rng.integers(1, np.add(boxes.tile, 1), boxes.index_shape)
    return np.where(rng.random(boxes.index_shape) < 0.5, crossing, inside(rng, boxes))


def outside(rng, boxes):
    """Just before the array or just after it, on each axis."""
    return np.where(rng.random(boxes.index_shape) < 0.5, np.negative(boxes.tile), boxes.sizes)


SHAPES = {
    "margins": Boxes(float32, (11, 13), (2, 3), (700,)),
    "margins_of_a_sum_in_float32": Boxes(bfloat16, (2, 9, 8, 3), (2, 2), (900,), axes=(2, 1)),
    "margins_in_several_regions": Boxes(float16, (40, 30), (3, 2), (6000,)),
    "single_elements": Boxes(uint8, (50,), (1,), (2000,)),
    "points_in_several_tasks": Boxes(float32, (40, 50, 4), (1, 1), (17_000,), axes=(1, 0)),
    "points_in_five_columns": Boxes(bfloat16, (3, 4, 5, 4, 6), (1,) * 5, (600,)),
    "five_columns": Boxes(float32, (3, 4, 5, 4, 6), (2, 1, 2, 3, 2), (600,)),
    "many_periods": Boxes(float32, (3, 2, 2), (17, 400), (70,)),
    "regions_inside_one_element": Boxes(float16, (2, 150_001), (5,), (4,)),
}

# Few tiles in a large array are binned, by the operations that need scratch memory.
BINNED = {
    "rows": Boxes(bfloat16, (3000, 3001), (9, 70), (500,)),
    "tall_tiles": Boxes(float8_e4m3fn, (2500, 3001), (2600, 2), (20,)),
    "inside_one_element": Boxes(float16, (24, 300_001), (1,), (6,)),
    "three_axes": Boxes(float16, (9, 70, 2, 9000), (3, 4, 600), (90,), axes=(0, 1, 3)),
}


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("check", ["loads", "stores", "copies", "adds", "store_gradients"])
def test_boxes(check, name):
    placements = (in_order, shifted_grid, wild, on_the_far_borders)
    getattr(box_cases, f"check_{check}")("ffi", SHAPES[name], placements)


@pytest.mark.parametrize("name", BINNED)
@pytest.mark.parametrize("check", [box_cases.check_adds, box_cases.check_store_gradients])
def test_binned_boxes(check, name):
    check("ffi", BINNED[name], (piles, wild, on_the_far_borders, outside))


@pytest.mark.parametrize("shared", [None, "array", "tiles", "indices"])
@pytest.mark.parametrize(
    ("items", "boxes"),
    [
        (300, Boxes(float32, (9,), (3,), (1,))),
        (70, Boxes(bfloat16, (6, 2, 7), (2, 3), (5,), axes=(0, 2))),
        (2, Boxes(float16, (2500, 2001), (3, 40), (60,))),
        (9, Boxes(float32, (30, 31, 2), (1, 1), (2000,))),
    ],
    ids=["one_tile_each", "a_few_tiles_each", "bins", "points"],
)
def test_batch_items(items, boxes, shared):
    def one_item(ops, x, tiles, offsets, extents):
        options = {"axes": boxes.axes}

        def store(dst, tiles):
            return ops.tile_store(dst, tiles, offsets, **options)

        return {
            "load": ops.tile_load(x, offsets, boxes.tile, extents=extents, fill_value=1, **options),
            "whole load": ops.tile_load(x, offsets, boxes.tile, fill_value=1, **options),
            "wrapped load": ops.tile_load(x, offsets, boxes.tile, mode="wrap", **options),
            "store": store(x, tiles),
            "copy": ops.tile_copy(new_like(x), x, offsets, extents, boxes.tile, **options),
            "add": ops.tile_add(x, tiles, offsets, mode="edge", **options),
            "winners": ops.pullback(store, (x, tiles), x),
        }

    axes = [None if shared == kind else 0 for kind in ("array", "tiles", "indices", "indices")]

    def program(ops, *arrays):
        return ops.vmap(lambda *own: one_item(ops, *own), tuple(axes))(*arrays)

    rng = np.random.default_rng(0)
    makers = (
        lambda: small_integers(rng, boxes.array, boxes.dtype),
        lambda: small_integers(rng, boxes.tiles, boxes.dtype),
        lambda: boxes.indices(scattered(rng, boxes)),
        lambda: boxes.indices(box_cases.draw_extents(rng, boxes, scattered)),
    )
    arrays = [
        make() if axis is None else np.stack([make() for _ in range(items)])
        for make, axis in zip(makers, axes, strict=True)
    ]
    assert_matches_reference(program, "ffi", {"scattered": arrays})


def test_runs_of_every_size():
    def program(ops, x, offsets):
        sizes = [*range(1, 35), 47, 48, 49, 63, 64, 65, 96, 97, 127, 128, 129, 4096, 4097]
        tiles = [ops.tile_load(x, offsets, (2, size)) for size in sizes]
        return tiles, [ops.tile_add(x, tile, offsets[::-1]) for tile in tiles]

    x = noise(np.random.default_rng(0), (3, 4200), np.uint8)
    assert_matches_reference(program, "ffi", {"inside": (x, np.int32([[0, 3], [1, 70]]))})


@pytest.mark.parametrize("head_bytes", [1, 2, 3, 4, 6, 8, 12])
@pytest.mark.parametrize(("heads", "rows"), [(2, 3), (5, 9), (19, 4), (37, 33)])
def test_transposes_of_small_heads(head_bytes, heads, rows):
    def program(ops, x, dst, cu_seqlens):
        tiles = ops.ragged_load(x, cu_seqlens, rows, head_major=True, fill_value=1)
        return tiles, ops.ragged_store(dst, tiles, cu_seqlens, head_major=True)

    rng = np.random.default_rng(0)
    cu_seqlens = np.cumsum([1, *range(rows + 2), 70 * rows], dtype=np.int32)
    shape = (cu_seqlens[-1] + 1, heads, head_bytes)
    arrays = noise(rng, shape, uint8), canvas(rng, shape, uint8), cu_seqlens
    assert_matches_reference(program, "ffi", {"every tail": arrays})


@pytest.mark.parametrize(
    ("row_bytes", "rows"), [(1, 1), (3, 2), (4, 4), (6, 9), (15, 17), (16, 16)]
)
def test_unpacking_short_sequences(row_bytes, rows):
    def program(ops, x, cu_seqlens, lengths):
        options = {"lengths": lengths, "truncate": True, "fill_value": 7}
        return [
            ops.unpack(x, cu_seqlens, rows, padding_side=side, **options)
            for side in ("left", "right")
        ]

    rng = np.random.default_rng(0)
    slots = rng.integers(0, rows + 3, 3000, np.int32)
    cu_seqlens = np.cumsum([0, *slots], dtype=np.int32)
    x = noise(rng, (cu_seqlens[-1], row_bytes), uint8)
    cases = {"whole": (x, cu_seqlens, slots), "cut": (x, cu_seqlens, np.maximum(slots - 1, 0))}
    assert_matches_reference(program, "ffi", cases)


DIGEST_OF_SUMS = """
    import hashlib
    import jax, jax.numpy as jnp, numpy as np
    import jax_tiles as jt

    rng, digest = np.random.default_rng(0), hashlib.sha256()
    shapes = [((60, 61), (3, 2), 30_000), ((90, 700), (20, 37), 900), ((2500, 2501), (7, 19), 900)]
    for array, tile, count in shapes:
        offsets = rng.integers(-np.array(tile), array, (count, 2), np.int32)
        for dtype in (jnp.float32, jnp.bfloat16, jnp.float16):
            dst, tiles = (rng.standard_normal(s).astype(dtype) for s in (array, (count, *tile)))
            for values in (dst, tiles):
                # Many different NaNs, and few enough to leave most sums finite.
                bits = values.view(f"u{values.itemsize}").reshape(-1)
                chosen = rng.integers(bits.size, size=min(dst.size, bits.size) // 8)
                bits[chosen] |= np.array(np.nan, dtype).view(bits.dtype)
            for mode in ("drop", "edge", "wrap"):
                total = jt.tile_add(dst, tiles, offsets, mode=mode, implementation="ffi")
                digest.update(np.asarray(total).tobytes())
    print(digest.hexdigest())
"""


def test_sums_have_the_same_bits_on_any_number_of_threads():
    """XLA sizes its pool of threads by NPROC."""
    digests = {run_script(DIGEST_OF_SUMS, JAX_PLATFORMS="cpu", NPROC=n) for n in ("1", "2", "7")}
    assert len(digests) == 1
