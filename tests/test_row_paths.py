"""Packed sequences against the reference, on shapes chosen to reach each path of the kernels."""

import numpy as np
import pytest
import row_cases
from differential import assert_matches_reference, parametrize_paths
from inputs import canvas, noise
from jax.numpy import bfloat16, float32, int32, uint8
from row_cases import Rows, even, one_giant, out_of_order, wild, with_margins

ORDINARY = {
    "tokens": Rows(int32, (700,), 23, 16),
    "odd_bytes": Rows(uint8, (400, 3, 7), 12, 9),
    "warp_heads": Rows(bfloat16, (500, 3, 128), 9, 16, head_major=True),
    "too_few_tiles": Rows(float32, (300, 64), 10, 16, num_tiles=11),
}

# Rows of four or more whole vectors, in tiles of a few KB or more, go through the store warp.
STORE_WARP = {
    "warp_rows": Rows(bfloat16, (900, 4, 64), 11, 16),
    "warp_64_byte_rows": Rows(float32, (5000, 16), 6, 1000),
    "warp_80_byte_rows": Rows(uint8, (3000, 80), 7, 257),
    "warp_rows_of_an_odd_vector_count": Rows(float32, (500, 4 * 67), 8, 24),
    "warp_64_kib_rows": Rows(float32, (40, 16384), 5, 3),
    "warp_one_row_tiles": Rows(float32, (70, 2052), 6, 1),
    "warp_12_heads": Rows(bfloat16, (600, 12, 128), 6, 64, head_major=True),
    "warp_67_heads": Rows(bfloat16, (200, 67, 32), 5, 16, head_major=True),
    "warp_300_heads": Rows(uint8, (60, 300, 96), 4, 7, head_major=True),
    "warp_one_head": Rows(float32, (500, 1, 96), 7, 32, head_major=True),
    "warp_tall_heads": Rows(bfloat16, (2500, 3, 48), 4, 300, head_major=True),
    "warp_wide_heads": Rows(float32, (60, 3, 4, 128), 4, 5, head_major=True),
    "warp_one_row_heads": Rows(bfloat16, (90, 20, 128), 6, 1, head_major=True),
    "warp_too_few_tiles": Rows(bfloat16, (500, 5, 64), 9, 16, head_major=True, num_tiles=13),
    "warp_spare_tiles": Rows(bfloat16, (200, 256), 3, 16, num_tiles=50),
}

# Head-major tiles with under 64 bytes a head are transposed in shared memory.
TRANSPOSED = {
    "heads_of_1_byte": Rows(uint8, (700, 13), 9, 64, head_major=True),
    "heads_of_2_bytes": Rows(bfloat16, (900, 32), 9, 64, head_major=True),
    "heads_of_3_bytes": Rows(uint8, (300, 6, 3), 7, 20, head_major=True),
    "heads_of_4_bytes": Rows(float32, (700, 12), 9, 16, head_major=True),
    "heads_of_6_bytes": Rows(bfloat16, (500, 5, 3), 9, 33, head_major=True),
    "heads_of_8_bytes": Rows(float32, (500, 7, 2), 9, 16, head_major=True),
    "heads_of_12_bytes": Rows(float32, (500, 4, 3), 9, 10, head_major=True),
    "heads_of_16_bytes": Rows(bfloat16, (500, 9, 8), 9, 64, head_major=True),
    "heads_of_32_bytes": Rows(float32, (500, 3, 8), 9, 32, head_major=True),
    "heads_of_63_bytes": Rows(uint8, (300, 3, 63), 6, 17, head_major=True),
    "heads_of_80_bytes": Rows(bfloat16, (2500, 3, 40), 4, 300, head_major=True),
    "heads_of_112_bytes": Rows(uint8, (200, 37, 112), 4, 40, head_major=True),
    "thousands_of_byte_heads": Rows(uint8, (120, 4099), 5, 16, head_major=True),
    "thousands_of_word_heads": Rows(float32, (70, 2500), 4, 9, head_major=True),
    "tall_gate": Rows(float32, (20_000, 2), 4, 5000, head_major=True),
    "one_row_gate": Rows(bfloat16, (100, 5), 7, 1, head_major=True),
    "gate_with_too_few_tiles": Rows(float32, (500, 6), 9, 16, head_major=True, num_tiles=12),
}

PLAIN = {
    "byte_rows": Rows(uint8, (5000,), 40, 50),
    "head_major_without_heads": Rows(bfloat16, (300,), 8, 16, head_major=True),
    "points": Rows(float32, (3000, 3), 30, 128),
    "small_aligned_tiles": Rows(float32, (600, 4), 20, 4),
    "tall_tiles_of_one_vector": Rows(float32, (9000, 4), 6, 1000),
    "tall_tiles_of_three_vectors": Rows(uint8, (3000, 48), 7, 257),
    "heads_too_wide_for_tma": Rows(float32, (40, 3, 5, 516), 4, 5, head_major=True),
    "92_byte_rows": Rows(bfloat16, (600, 46), 12, 64),
    "92_byte_heads": Rows(bfloat16, (300, 3, 46), 7, 16, head_major=True),
    "126_byte_heads": Rows(bfloat16, (300, 19, 63), 7, 33, head_major=True),
    "132_byte_heads": Rows(float32, (300, 3, 33), 7, 16, head_major=True),
    "144_byte_heads": Rows(bfloat16, (300, 5, 72), 7, 16, head_major=True),
    "65_byte_heads": Rows(uint8, (300, 5, 65), 7, 12, head_major=True),
    "long_odd_rows": Rows(uint8, (30, 65_537), 5, 4),
    "one_sequence": Rows(bfloat16, (70_001, 3), 1, 50_000),
    "more_sequences_than_rows": Rows(float32, (20, 5), 200, 4),
}

# Small jobs plan up to 1,024 sequences in the copy kernel. Past that, each planning block takes
# 4,096 offsets, and more than a dozen blocks need a pass of their own for the running maximum.
PLANS = {
    "256_sequences": Rows(int32, (3000,), 256, 8),
    "257_sequences": Rows(uint8, (3000, 3), 257, 8),
    "1024_sequences": Rows(bfloat16, (5000, 3), 1024, 4, head_major=True),
    "1025_sequences": Rows(float32, (5000, 4), 1025, 5, num_tiles=700),
    "planned_warp": Rows(bfloat16, (3000, 2, 64), 1100, 8, head_major=True),
    "planned_gate": Rows(float32, (5000, 3), 1100, 4, head_major=True),
    "4095_sequences": Rows(bfloat16, (9000,), 4095, 3),
    "4096_sequences": Rows(int32, (9000,), 4096, 3),
    "13000_sequences": Rows(uint8, (20_000, 2), 13_000, 7),
    "55000_sequences": Rows(uint8, (60_000,), 55_000, 3),
}

# Small jobs take small blocks. From about 4 MB each thread has all its loads in flight, and a
# block of the store warp takes several tiles: with the smallest, more than its ring has stages.
FULL_BLOCKS = {
    "warp_ring_wraps": Rows(bfloat16, (30_000, 64), 900, 16),
    "warp_ring_wraps_by_head": Rows(bfloat16, (22_000, 3, 32), 200, 12, head_major=True),
    "warp_mostly_empty_tiles": Rows(bfloat16, (6000, 4, 72), 700, 100, head_major=True),
    "warp_large_stages": Rows(bfloat16, (2500, 12, 128), 300, 16, head_major=True),
    "vectors": Rows(float32, (280_000, 4), 30, 500),
    "words": Rows(float32, (380_000, 3), 30, 900),
    "bytes": Rows(uint8, (900_000, 5), 30, 2000),
    "short_odd_heads": Rows(bfloat16, (9000, 5, 47), 30, 64, head_major=True),
    "odd_heads": Rows(bfloat16, (6500, 5, 67), 30, 64, head_major=True),
    "word_gate": Rows(float32, (90_000, 12), 200, 64, head_major=True),
    "byte_gate": Rows(uint8, (140_000, 32), 200, 64, head_major=True),
    "vector_heads": Rows(bfloat16, (30_000, 9, 8), 200, 16, head_major=True),
}


def tile_paths(*quick):
    kernels_only = STORE_WARP | TRANSPOSED | PLAIN
    return parametrize_paths("rows", everywhere=ORDINARY, kernels_only=kernels_only, quick=quick)


@tile_paths("warp_heads", "heads_of_4_bytes", "heads_of_6_bytes", "92_byte_heads")
def test_tiles(implementation, rows):
    row_cases.check_tiles(implementation, rows)


@tile_paths("tokens")
def test_store_gradients(implementation, rows):
    row_cases.check_store_gradients(implementation, rows, (with_margins, wild))


@parametrize_paths(
    "rows",
    everywhere={name: ORDINARY[name] for name in ("tokens", "odd_bytes")},
    kernels_only=PLAIN | {name: STORE_WARP[name] for name in ("warp_rows", "warp_64_kib_rows")},
    quick=("odd_bytes",),
)
def test_padding(implementation, rows):
    row_cases.check_padding(implementation, rows)


@parametrize_paths(
    "rows",
    everywhere={"300_sequences": Rows(float32, (2000, 2), 300, 6)},
    kernels_only=PLANS,
    quick=("55000_sequences",),
)
def test_plans(implementation, rows):
    cuts = (even, one_giant, out_of_order, wild)
    row_cases.check_table(implementation, rows, cuts)
    row_cases.check_tiles(implementation, rows, cuts)
    row_cases.check_padding(implementation, rows, cuts)


@parametrize_paths("rows", kernels_only=FULL_BLOCKS, quick=("warp_ring_wraps_by_head",))
def test_jobs_big_enough_for_full_blocks(implementation, rows):
    row_cases.check_tiles(implementation, rows, (with_margins, even))


@parametrize_paths(
    "rows",
    kernels_only={
        "words": Rows(float32, (380_000, 3), 400, 1000),
        "bytes": Rows(uint8, (3_000_000, 3), 2000, 1600),
    },
)
def test_padding_big_enough_for_full_blocks(implementation, rows):
    row_cases.check_padding(implementation, rows, (with_margins, even))


@pytest.mark.parametrize(
    ("row", "head_major"), [((128,), False), ((12, 128), False), ((12, 128), True), ((46,), False)]
)
def test_every_tail_length_side_by_side(implementation, row, head_major):
    rng = np.random.default_rng(0)
    lengths = np.r_[1:16, 17:32]
    rows = Rows(bfloat16, (lengths.sum(), *row), len(lengths), 16, head_major)

    def program(ops, dst, x, cu_seqlens):
        tiles = ops.ragged_load(x, cu_seqlens, 16, head_major=head_major, fill_value=np.nan)
        return tiles, ops.ragged_store(dst, tiles, cu_seqlens, head_major=head_major)

    data = [make(rng, rows.array, bfloat16) for make in (canvas, noise)]
    orders = {"rising": lengths, "falling": lengths[::-1], "shuffled": rng.permutation(lengths)}
    cases = {
        name: (*data, np.cumsum([0, *order], dtype=np.int32)) for name, order in orders.items()
    }
    assert_matches_reference(program, implementation, cases)
