"""N-D tiles against the reference, on shapes chosen to reach each path of the kernels."""

import functools

import box_cases
import numpy as np
import pytest
from box_cases import (
    DISJOINT,
    SMALL_CALL_WORDS,
    Boxes,
    inside,
    piles,
    repeated,
    scattered,
    shifted_grid,
    wild,
)
from differential import assert_matches_reference, each_way, each_way_and_xla, parametrize_paths
from inputs import canvas, new_like, noise, small_integers
from jax.numpy import bfloat16, float16, float32, int32, uint8
from reference import assert_same_bits

import jax_tiles as jt

ORDINARY = {
    "rows_of_words": Boxes(float32, (67, 53), (9, 13), (40,)),
    "rows_of_bytes": Boxes(uint8, (61, 47, 3), (7, 11), (5, 8)),
    "tile_larger_than_array": Boxes(float32, (5, 7), (12, 19), (9,)),
    "carried_axes_between": Boxes(bfloat16, (3, 21, 2, 30, 3), (9, 4), (25,), axes=(-2, 1)),
    "aligned": Boxes(bfloat16, (45, 128), (6, 32), (50,), aligned=True),
}

COPY_WIDTHS = {
    "rows_of_vectors": Boxes(float32, (40, 24, 4), (8, 5), (30,)),
    "aligned_pitch_unaligned_offsets": Boxes(float16, (64, 128), (8, 32), (40,)),
    "aligned_bytes": Boxes(uint8, (3, 30, 96), (48, 7), (20,), axes=(2, 1), aligned=True),
    "single_bytes": Boxes(uint8, (300,), (1,), (200,)),
    "columns": Boxes(uint8, (50, 33), (9, 1), (100,)),
    "whole_rows": Boxes(int32, (90, 32), (5,), (20,)),
    "one_tile": Boxes(float32, (70, 90), (33, 41), ()),
    "long_rows_of_vectors": Boxes(float32, (14, 9000), (3,), (5,)),
    "long_rows_of_words": Boxes(float32, (4, 30001), (2, 12345), (6,)),
    "long_rows_of_bytes": Boxes(uint8, (150001,), (50001,), (5,)),
    "many_blocks_a_tile": Boxes(bfloat16, (500, 701), (210, 300), (5,)),
}

RANKS = {
    "rank_3": Boxes(float32, (19, 22, 25), (5, 6, 7), (40,)),
    "rank_4": Boxes(bfloat16, (9, 10, 11, 12), (3, 4, 2, 5), (60,)),
    "rank_5": Boxes(uint8, (5, 6, 7, 6, 9), (4, 2, 3, 2, 3), (80,), axes=(4, 0, 2, 1, 3)),
    "channels_first": Boxes(float32, (3, 40, 50), (8, 8), (30,), axes=(1, 2)),
    "vec3": Boxes(float32, (30, 31, 3), (8, 8), (20,)),
    "mat33": Boxes(float32, (12, 13, 14, 3, 3), (4, 5, 3), (30,)),
    "mat66": Boxes(float32, (500, 6, 6), (64,), (12,)),
}

# Where scanning all offsets would cost too much, a plan bins the tiles by origin: in a table if
# they are dense, else hashed. Up to 1,024 tiles, most stores do without. Up to 2,560, a plan is
# one launch.
PLANS = {
    "sparse_scan": Boxes(float32, (700, 901), (9, 14), (60,)),
    "dense_scan": Boxes(float32, (101, 151), (6, 10), (600,)),
    "hashed_plan_for_sums": Boxes(float32, (1100, 1101), (9, 10), (1000,)),
    "dense_plan": Boxes(uint8, (200, 301), (5, 9), (2600,)),
    "dense_plan_rank_3": Boxes(bfloat16, (2, 30, 31, 32), (3, 4, 5), (1100,), axes=(3, 1, 2)),
    "dense_plan_aligned": Boxes(float32, (1000, 16), (2, 8), (1100,), aligned=True),
    "dense_plan_zeroing_by_cell": Boxes(float32, (400, 501), (9, 15), (1500,)),
    "hashed_plan": Boxes(float32, (900, 803), (3, 7), (2600,)),
    "hashed_plan_rank_1": Boxes(uint8, (1_000_003,), (21,), (1100,)),
    "planned_tiles_larger_than_array": Boxes(float32, (3, 5), (7, 6), (1100,)),
    "deep_overlap": Boxes(bfloat16, (20, 27), (12, 16), (1500,)),
    "deep_overlap_scan": Boxes(float32, (90,), (70,), (900,)),
    "overlap_shared_by_warps": Boxes(float32, (200, 301), (20, 45), (500,)),
}

# Many tiles of a few elements have a thread for each.
SPECKS = {
    "sparse_scalars": Boxes(float32, (90_000,), (1,), (3000,)),
    "dense_pairs": Boxes(bfloat16, (70, 45), (2, 1), (2000,)),
    "specks_with_carried_axes": Boxes(uint8, (2, 40, 2), (1,), (300,), axes=(1,)),
}

# Loads of rows that end within a vector go word by word at any size, many words to a thread.
SHORT_ROWS = {
    "short_rows": Boxes(float32, (300, 301), (34, 35), (1500,)),
    "short_rows_rank_3": Boxes(float32, (40, 41, 42, 2), (5, 6, 3), (6000,)),
    "rows_of_few_bytes": Boxes(uint8, (200, 201), (9, 5), (9000,)),
}

REPEATED = (
    repeated(ORDINARY)
    | repeated(COPY_WIDTHS, "rows_of_vectors", "aligned_pitch_unaligned_offsets", "aligned_bytes")
    | repeated(COPY_WIDTHS, "long_rows_of_vectors", "long_rows_of_words", "long_rows_of_bytes")
    | repeated(RANKS, "rank_3", "rank_4", "rank_5")
    | repeated(PLANS, "dense_plan", "dense_plan_aligned", "deep_overlap_scan")
)

# Small jobs take small blocks. From about 4 MB each thread has all its loads in flight.
FULL_BLOCKS = {
    "vectors": Boxes(float32, (150, 140, 32), (9, 7), (600,)),
    "words": Boxes(float32, (1000, 1051), (37, 33), (1000,)),
    "bytes": Boxes(uint8, (1200, 1201, 3), (31, 45), (1200,)),
}


FORCED = [*ORDINARY, *RANKS, *PLANS, *SPECKS, "repeated_rank_5", "repeated_dense_plan"]


def paths(*quick, forced=()):
    kernels_only = COPY_WIDTHS | RANKS | PLANS | SPECKS | REPEATED
    return parametrize_paths(
        "boxes", everywhere=ORDINARY, kernels_only=kernels_only, quick=quick, forced=forced
    )


@paths("rows_of_words", "repeated_rows_of_bytes", "repeated_long_rows_of_words")
def test_loads(implementation, boxes):
    box_cases.check_loads(implementation, boxes)


@paths(
    "rows_of_bytes",
    "repeated_rows_of_bytes",
    "dense_plan_zeroing_by_cell",
    "hashed_plan",
    forced=FORCED,
)
def test_ordered_stores(implementation, boxes):
    box_cases.check_stores(implementation, boxes)


@paths("aligned", "repeated_aligned")
def test_disjoint_stores(implementation, boxes):
    box_cases.check_stores(implementation, boxes, DISJOINT, disjoint=True)


@paths("repeated_rows_of_words", "rank_3", forced=FORCED)
def test_ordered_copies(implementation, boxes):
    box_cases.check_copies(implementation, boxes, (scattered, piles))


@paths("rows_of_bytes")
def test_disjoint_copies(implementation, boxes):
    box_cases.check_copies(implementation, boxes, (shifted_grid,), disjoint=True)


@paths(
    "rows_of_bytes",
    "sparse_scan",
    "dense_plan",
    "dense_pairs",
    "deep_overlap",
    "overlap_shared_by_warps",
    "mat66",
    forced=FORCED,
)
def test_adds(implementation, boxes):
    box_cases.check_adds(implementation, boxes)


@paths("rows_of_words", "dense_plan", forced=FORCED)
def test_store_gradients(implementation, boxes):
    box_cases.check_store_gradients(implementation, boxes)


@parametrize_paths("boxes", kernels_only=SHORT_ROWS, quick=["rows_of_few_bytes"])
def test_large_loads_of_short_rows(implementation, boxes):
    box_cases.check_loads(implementation, boxes, (scattered,))


@parametrize_paths(
    "boxes",
    kernels_only={
        "rank_2": Boxes(float32, (300, 701), (9, 15), (1700,)),
        "rank_3": Boxes(float32, (40, 41, 103), (5, 6, 5), (1400,)),
    },
    quick=["rank_2"],
    forced=["rank_2", "rank_3"],
)
def test_neighbours_that_meet_within_a_vector(implementation, boxes):
    box_cases.check_stores(implementation, boxes, DISJOINT)
    box_cases.check_copies(implementation, boxes, DISJOINT)
    box_cases.check_store_gradients(implementation, boxes, DISJOINT)


@parametrize_paths("boxes", kernels_only=FULL_BLOCKS, forced=FULL_BLOCKS)
def test_jobs_big_enough_for_full_blocks(implementation, boxes):
    box_cases.check_loads(implementation, boxes, (scattered,))
    box_cases.check_stores(implementation, boxes, (scattered, piles))
    box_cases.check_copies(implementation, boxes, (shifted_grid,), disjoint=True)
    box_cases.check_adds(implementation, boxes, (scattered,))
    box_cases.check_store_gradients(implementation, boxes, (scattered,))


@parametrize_paths(
    "boxes",
    kernels_only={
        "unaligned_words": Boxes(float32, (2900, 3001), (47, 43), (4300,)),
        "narrow_bytes": Boxes(uint8, (3300, 3301, 3), (288, 12), (3400,)),
        "overlapping_frames": Boxes(float32, (1_100_000, 4), (2500,), (900,)),
    },
)
def test_copies_big_enough_to_run_in_array_order(implementation, boxes):
    box_cases.check_loads(implementation, boxes, (scattered,), modes=("fill", "wrap"))
    box_cases.check_stores(implementation, boxes, (shifted_grid,), disjoint=True)
    box_cases.check_copies(implementation, boxes, (shifted_grid,), disjoint=True)


@parametrize_paths(
    "boxes",
    kernels_only={
        "rows": Boxes(float16, (210, 211, 213), (47, 43, 48), (380,)),
        "words": Boxes(float32, (165, 166, 167), (29, 25, 27), (900,)),
        "channels_first": Boxes(uint8, (3, 2500, 2501), (301, 700), (120,), axes=(1, 2)),
        "long_rows": Boxes(float32, (4_500_001,), (700_001,), (25,)),
        "batched": Boxes(float32, (2100, 2101), (333, 301), (130,), copies=2),
    },
    quick=["rows", "words"],
)
def test_loads_of_large_overlapping_tiles_in_phases(implementation, boxes):
    box_cases.check_loads(implementation, boxes, (wild,), modes=("fill", "edge"))


@each_way
def test_sums_deep_enough_for_both_a_plan_and_slices(implementation):
    boxes = Boxes(bfloat16, (120, 201), (5, 9), (45_000,))
    box_cases.check_adds(implementation, boxes, (scattered,))


def store_add_and_gradients(ops, dst, tiles, offsets, extents):
    def store(dst, tiles):
        return ops.tile_store(dst, tiles, offsets, extents=extents)

    return {
        "store": store(dst, tiles),
        "add": ops.tile_add(new_like(dst), tiles, offsets, extents=extents),
        "gradients": ops.pullback(store, (dst, tiles), dst),
    }


def integer_data(rng, boxes):
    return [small_integers(rng, shape, boxes.dtype) for shape in (boxes.array, boxes.tiles)]


@each_way
@pytest.mark.parametrize(
    "count", [2, 32, 33, 64, 65, 256, 257, 1024, 1025, 2049, 2560, 2561, 4096, 4097]
)
def test_tile_counts_around_the_planning_thresholds(implementation, count):
    rng = np.random.default_rng(count)
    boxes = Boxes(float32, (count + 7, 11), (3, 5), (count,))
    arrays = (*integer_data(rng, boxes), boxes.indices(inside(rng, boxes)), None)
    assert_matches_reference(store_add_and_gradients, implementation, {"inside": arrays})


@each_way
@pytest.mark.parametrize(
    ("array", "count"),
    [((70_000,), 60_000), ((70_000,), 60_001), ((900, 700), 400_000), ((19,) * 5, 400_000)],
    ids=["small_blocks", "large_blocks", "full_groups", "wide_records"],
)
def test_plans_of_very_many_tiles(implementation, array, count):
    """Tiles of one element let NumPy's indexing stand in for the reference's loops."""
    rng = np.random.default_rng(0)
    dst, values = np.zeros(array, np.int32), np.arange(1, count + 1, dtype=np.int32)
    offsets = rng.integers(0, array, (count, len(array)), np.int32)
    tiles = values.reshape(count, *[1] * len(array))
    for operation, combine in ((jt.tile_store, np.maximum), (jt.tile_add, np.add)):
        expected = dst.copy()
        combine.at(expected, tuple(offsets.T), values)
        assert_same_bits(operation(dst, tiles, offsets, implementation=implementation), expected)


@each_way_and_xla
@pytest.mark.parametrize(
    "count",
    [pytest.param(count, marks=pytest.mark.quick) for count in (200, 500, 2100, 2600)],
)
def test_each_of_many_tiles_above_one_hides_its_own_part(implementation, count):
    """Every hole is needed for the right answer, so a list that drops one when full shows."""
    rng = np.random.default_rng(0)
    boxes = Boxes(float32, (60, 90), (12, 40), (count,))
    corner, data = np.array([17, 23]), integer_data(rng, boxes)
    cases = {}
    for holes in (1, 31, 32, 33, 63, 64, 65, 127, 128, 129, 199):
        offsets, extents = np.full((count, 2), -50), np.ones((count, 2))
        offsets[0], extents[0] = corner, boxes.tile
        cells = np.unravel_index(rng.choice(12 * 40, holes, replace=False), boxes.tile)
        offsets[1 + rng.choice(count - 1, holes, replace=False)] = corner + np.transpose(cells)
        cases[f"{holes} holes"] = (*data, boxes.indices(offsets), boxes.indices(extents))
    assert_matches_reference(store_add_and_gradients, implementation, cases)


@each_way
@pytest.mark.parametrize(
    "boxes",
    [
        Boxes(float32, (90, 101), (3, 5), (1000,)),
        Boxes(float32, (200, 201), (2, 3), (1024,)),
        Boxes(float32, (90, 101), (2, 3), (2600,)),
    ],
    ids=["dense", "hashed", "two_launches"],
)
def test_many_batch_items_each_with_a_plan(implementation, boxes):
    def program(ops, *arrays):
        operations = functools.partial(store_add_and_gradients, ops, extents=None)
        return ops.vmap(operations, (None, None, 0))(*arrays)

    rng = np.random.default_rng(0)
    offsets = np.stack([boxes.indices(place(rng, boxes)) for place in (scattered, piles) * 12])
    assert_matches_reference(
        program, implementation, {"mixed": (*integer_data(rng, boxes), offsets)}
    )


@each_way_and_xla
@pytest.mark.parametrize("count", [200, 1000, 2100, 2600])
def test_one_odd_tile_in_a_pile_still_hides_its_part(implementation, count):
    rng = np.random.default_rng(0)
    boxes = Boxes(float32, (60, 90), (12, 20), (count,))
    data = integer_data(rng, boxes)
    cases = {}
    for odd in (1, 31, 32, 33, 64, 65, 127, 128, 129, count - 1):
        offsets = np.full((count, 2), (27, 45))
        offsets[0], offsets[odd] = (20, 30), (13, 15)
        cases[f"tile {odd} apart"] = (*data, boxes.indices(offsets), None)
    assert_matches_reference(store_add_and_gradients, implementation, cases)


@pytest.mark.parametrize("width", [pytest.param(50, marks=pytest.mark.quick), 700])
def test_every_pair_of_source_and_destination_misalignments(implementation, width):
    rng = np.random.default_rng(0)
    slots = np.arange(256)[:, None]
    pitch = width // 16 * 16 + 32
    src_offsets, dst_offsets = slots * pitch + slots % 16, slots * pitch + slots // 16

    def program(ops, dst, src, extents):
        tiles = ops.tile_load(src, src_offsets, (width,), extents=extents, fill_value=7)
        results = {"load": tiles}
        for disjoint in (False, True):
            options = {"extents": extents, "disjoint": disjoint}
            results[f"store, {disjoint=}"] = ops.tile_store(dst, tiles, dst_offsets, **options)
            results[f"copy, {disjoint=}"] = ops.tile_copy(
                dst, src, dst_offsets, src_offsets, (width,), **options
            )
        return results

    arrays = [make(rng, (256 * pitch,), uint8) for make in (canvas, noise)]
    lengths = [*range(1, 18), *range(width - 16, width + 1)]
    cases = {f"{length} bytes": (*arrays, np.int32([length])) for length in lengths}
    assert_matches_reference(program, implementation, cases, SMALL_CALL_WORDS // (256 * width) + 1)
