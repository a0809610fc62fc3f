"""The kernels' shortcuts for regular input, each beside input that only nearly allows it."""

import box_cases
import jax
import numpy as np
import pytest
from box_cases import Boxes, grid, inside, one_spot, repeated, scattered
from differential import assert_matches_reference, each_way, parametrize_paths
from inputs import new_like, small_integers
from jax.numpy import bfloat16, float8_e4m3fn, float32, int32, uint8

import jax_tiles as jt

SPANNING = {
    "mat66": Boxes(float32, (4000, 6, 6), (32, 6, 6), (100,)),
    "rgb": Boxes(uint8, (7, 90, 1500, 3), (1, 20, 700, 3), (12,)),
    "vec4_planned": Boxes(float32, (300, 310, 4), (5, 6, 4), (2500,)),
    "carried_outside": Boxes(bfloat16, (3, 200, 5), (9, 5), (20,), axes=(1, 2)),
    "rows_of_vectors": Boxes(float32, (900, 3, 4), (3, 11), (60,), axes=(1, 0)),
}


SPANNING |= repeated(SPANNING, "mat66", "carried_outside", "rows_of_vectors")


def nearly(place):
    """`place`, but for one tile that is moved by one element on every axis."""

    def nudged(rng, boxes):
        offsets = np.array(place(rng, boxes))
        offsets[rng.integers(len(offsets))] += rng.choice([-1, 1], len(boxes.tile))
        return offsets

    nudged.__name__ = f"nearly {place.__name__}"
    return nudged


@parametrize_paths(
    "boxes", kernels_only=SPANNING, quick=("repeated_mat66",), forced=("vec4_planned",)
)
def test_tiles_that_span_the_inner_axes(implementation, boxes):
    placements = (grid, nearly(grid), inside, nearly(inside), scattered)
    box_cases.check_loads(implementation, boxes, placements)
    box_cases.check_stores(implementation, boxes, placements)
    box_cases.check_stores(implementation, boxes, (grid,), disjoint=True)
    box_cases.check_store_gradients(implementation, boxes, placements)


@parametrize_paths("boxes", kernels_only=SPANNING)
def test_copies_of_tiles_that_span_the_inner_axes(implementation, boxes):
    def program(ops, dst, src, dst_offsets, src_offsets):
        return ops.tile_copy(dst, src, dst_offsets, src_offsets, boxes.tile, axes=boxes.axes)

    rng = np.random.default_rng(0)
    arrays = [small_integers(rng, boxes.array, boxes.dtype) for _ in range(2)]
    cases = {
        place.__name__: (*arrays, boxes.indices(grid(rng, boxes)), boxes.indices(place(rng, boxes)))
        for place in (inside, nearly(inside))
    }
    assert_matches_reference(program, implementation, cases, boxes.copies)


def repeating_grid(rng, boxes):
    offsets = full_grid(rng, boxes)
    offsets[-1] = offsets[rng.integers(len(offsets) - 1)]
    return offsets


def full_grid(rng, boxes):
    counts = boxes.sizes // boxes.tile
    cells = np.unravel_index(rng.permutation(counts.prod()), counts)
    return np.stack(cells, axis=-1) * boxes.tile


@parametrize_paths(
    "boxes",
    kernels_only={
        "small": Boxes(float32, (200, 280), (5, 7), (1600,)),
        "large": Boxes(uint8, (400, 560), (5, 7), (6400,)),
    },
    forced=("small", "large"),
)
def test_one_tile_off_a_full_grid_is_still_ordered(implementation, boxes):
    placements = (full_grid, nearly(full_grid), repeating_grid)
    box_cases.check_stores(implementation, boxes, placements)
    box_cases.check_store_gradients(implementation, boxes, placements)


def few_spots(rng, boxes):
    """Piles of all heights, some over the border, among scattered tiles."""
    offsets = scattered(rng, boxes)
    spots = np.concatenate([inside(rng, boxes)[:4], -np.ones((1, len(boxes.tile)), int)])
    chosen = rng.geometric(0.4, len(offsets)) - 1
    return np.where((chosen < len(spots))[:, None], spots[chosen % len(spots)], offsets)


HIGH_PILES = {
    "sparse": Boxes(float32, (3000, 3001), (3, 5), (5000,)),
    "dense": Boxes(bfloat16, (700, 1600), (9, 24), (4200,)),
    "rows": Boxes(int32, (900, 700), (1,), (4500,)),
    "float8": Boxes(float8_e4m3fn, (2000, 2001), (2, 3), (4096,)),
    "shared_cells": Boxes(float32, (500, 501), (5, 9), (4200,)),
    "packs": Boxes(bfloat16, (500, 16), (3,), (4300,)),
    "specks": Boxes(bfloat16, (400, 401), (1, 2), (5000,)),
}
NARROW_PILES = [name for name in HIGH_PILES if name != "rows"]


@parametrize_paths("boxes", kernels_only=HIGH_PILES, quick=("specks",), forced=NARROW_PILES)
def test_stores_of_high_piles(implementation, boxes):
    placements = (one_spot, nearly(one_spot), few_spots)
    box_cases.check_stores(implementation, boxes, placements)
    box_cases.check_store_gradients(implementation, boxes, placements)


@parametrize_paths("boxes", kernels_only=HIGH_PILES, quick=("specks",), forced=NARROW_PILES)
def test_sums_of_high_piles(implementation, boxes):
    box_cases.check_adds(implementation, boxes, (one_spot, nearly(one_spot), few_spots))


@each_way
@pytest.mark.parametrize("tile", [(3, 5), (2, 2)])
def test_piles_in_several_batch_items(implementation, tile):
    boxes = Boxes(float32, (2000, 2001), tile, (4200,))

    def program(ops, dst, tiles, offsets):
        return ops.vmap(ops.tile_add, (None, None, 0))(dst, tiles, offsets)

    rng = np.random.default_rng(0)
    data = [small_integers(rng, shape, boxes.dtype) for shape in (boxes.array, boxes.tiles)]
    offsets = np.stack([boxes.indices(place(rng, boxes)) for place in (few_spots, one_spot)])
    assert_matches_reference(program, implementation, {"piles": (*data, offsets)})


@each_way
def test_specks_in_the_bin_of_a_high_pile(implementation):
    def beside_a_pile(rng, boxes):
        offsets = np.full(boxes.index_shape, 1)
        offsets[[*rng.choice(len(offsets), 5), -1]] = 2
        return offsets

    box_cases.check_adds(
        implementation, Boxes(float32, (90_000,), (2,), (9000,)), [beside_a_pile], ["drop"]
    )


@pytest.mark.gpu
@pytest.mark.parametrize("tile", [(2, 2), (1, 1)])
def test_a_deep_sum_of_specks_is_never_one_chain(tile):
    shapes = [((8, 8), float32), ((2**20, *tile), float32), ((2**20, 2), int32)]
    (entry,) = jt.explain(jt.tile_add, *(jax.ShapeDtypeStruct(*each) for each in shapes))
    assert entry.transfers[0].path.endswith(("(box_add)", "(box_add_canvas)"))


@each_way
def test_stores_beside_a_high_pile_find_its_later_tiles(implementation):
    boxes = Boxes(float32, (300, 301), (6, 10), (9000,))

    def beside_a_pile(rng, boxes):
        offsets = np.full(boxes.index_shape, (100, 100))
        others = rng.choice(len(offsets), 60, replace=False)
        offsets[others] += rng.integers(-12, 13, (60, 2))
        return offsets

    def mostly_padding(rng, boxes):
        return np.where(rng.random((boxes.batch[0], 1)) < 0.01, inside(rng, boxes), -50)

    box_cases.check_stores(implementation, boxes, (beside_a_pile,))
    crowded = Boxes(float32, (20, 31), (6, 10), (9000,))
    box_cases.check_stores(implementation, crowded, (mostly_padding,))
    box_cases.check_adds(implementation, crowded, (mostly_padding,))


@pytest.mark.parametrize("dtype", [float32, uint8])
def test_a_long_overhang_falls_on_the_edge(implementation, dtype):
    def program(ops, tiles, offsets):
        dst = new_like(np.zeros((50, 60), dtype))
        return ops.tile_add(dst, tiles, offsets, mode="edge")

    tiles = small_integers(np.random.default_rng(0), (3, 40, 700), dtype)
    offsets = np.int32([[-100, -1000], [-20, -300], [30, 55]])
    assert_matches_reference(program, implementation, {"far": (tiles, offsets)})
