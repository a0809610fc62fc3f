"""Packed sequences against the reference, on random shapes."""

import math

import jax.numpy as jnp
import numpy as np
import row_cases
from hypothesis import given
from hypothesis import strategies as st
from inputs import size_up_to
from reference import most_tiles
from row_cases import CUTS, Rows

MOST_ELEMENTS = 1_000_000
DTYPES = (jnp.float32, jnp.uint8, jnp.bfloat16)


def random_rows(seed):
    rng = np.random.default_rng(seed)
    row = [size_up_to(rng, limit) for limit in (40, 100, 4)[: rng.integers(4)]]
    if row and rng.random() < 0.5:
        row[-1] += -row[-1] % 16  # Whole vectors, for the store warp.
    room = MOST_ELEMENTS // math.prod(row)
    tile_rows = size_up_to(rng, min(room, 400))
    sequences = size_up_to(rng, min(room // tile_rows, 6000))
    total = min(room, 1 + int(sequences * tile_rows * rng.uniform(0.2, 3)), 3000 * tile_rows)
    num_tiles = None
    if rng.random() < 0.3:
        num_tiles = int(rng.integers(most_tiles(sequences, total, tile_rows) + 3))
    dtype, head_major = DTYPES[rng.integers(len(DTYPES))], bool(rng.integers(2))
    return Rows(dtype, (total, *row), sequences, tile_rows, head_major, num_tiles, seed)


problems = st.integers(0, 2**32).map(random_rows)


def some_cuts(rows):
    return CUTS[0], CUTS[1 + rows.seed % (len(CUTS) - 1)]


@given(problems)
def test_tiles_and_their_table(implementation, rows):
    row_cases.check_tiles(implementation, rows, some_cuts(rows))
    row_cases.check_table(implementation, rows, some_cuts(rows))


@given(problems, st.sampled_from([row_cases.check_padding, row_cases.check_store_gradients]))
def test_padding_and_store_gradients(implementation, rows, check):
    check(implementation, rows, some_cuts(rows))
