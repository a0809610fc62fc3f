"""Packed sequences on inputs whose answers are written out, many of them other libraries' bugs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import row_cases
from inputs import counting, minus_ones, new_like, noise
from numpy import nan
from numpy.testing import assert_array_equal
from reference import assert_same_bits
from row_cases import Rows

import jax_tiles as jt


def test_a_tail_stops_at_the_end_of_its_sequence(ops):
    tiles = jnp.array([[1, 2, 3, 4], [5, nan, nan, nan], [6, 7, 8, nan]])
    assert_array_equal(ops.ragged_store(minus_ones(10), tiles, [0, 5, 8]), [*range(1, 9), -1, -1])


def test_tails_and_spare_tiles_load_as_fill(ops):
    tiles = ops.ragged_load(counting(8), [1, 6, 8], 4, num_tiles=4, fill_value=9)
    assert_array_equal(tiles, [[2, 3, 4, 5], [6, 9, 9, 9], [7, 8, 9, 9], [9, 9, 9, 9]])


def test_head_major_puts_the_heads_before_the_rows(ops):
    tiles = ops.ragged_load(counting(3, 2), [0, 3], 2, head_major=True)
    assert_array_equal(tiles, [[[1, 3], [2, 4]], [[5, 0], [6, 0]]])


def test_an_empty_sequence_has_no_tile():
    table = jt.tile_table([0, 4, 4, 9], 4, 9)
    columns = {
        "sequence": [0, 2, 2, 3],
        "start": [0, 4, 8, 9],
        "rows": [4, 4, 1, 0],
        "first_tile": [0, 1, 1, 3],
    }
    assert isinstance(table, jt.TileTable)
    assert_same_bits(table, jt.TileTable(**{k: np.int32(v) for k, v in columns.items()}))


def test_first_tile_is_not_cut_at_num_tiles():
    table = jax.jit(lambda cu: jt.tile_table(cu, 4, 20, num_tiles=2))(jnp.array([0, 9, 20]))
    assert_array_equal(table.start, [0, 4])
    assert_array_equal(table.first_tile, [0, 3, 6])


@pytest.mark.parametrize("cu_seqlens", [[0, 16, 40, 40, 40], [0, 16, 40, -1, -1]])
def test_padded_offsets_add_no_tiles(ops, cu_seqlens):
    assert_array_equal(jt.tile_table(cu_seqlens, 16, 40).rows, [16, 16, 8, 0, 0, 0])
    tiles = ops.ragged_load(counting(40), cu_seqlens, 16)
    assert_array_equal(tiles.ravel(), [*range(1, 41), *[0] * 56])


def test_a_length_of_minus_one_means_zero(ops):
    padded = ops.unpack(counting(5), [0, 2, 5, -1], 3, lengths=[-1, 2, -1])
    assert_array_equal(padded, [[0, 0, 0], [3, 4, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    ("sequences", "total", "tile_rows", "expected"),
    [(3, 100, 16, 9), (1, 16, 16, 1), (1, 17, 16, 2), (9, 4, 16, 4), (2, 0, 4, 0), (2, 7, 1, 7)],
)
def test_num_tiles_defaults_to_the_most_that_any_lengths_need(
    sequences, total, tile_rows, expected
):
    tiles = jax.eval_shape(
        lambda: jt.ragged_load(jnp.zeros(total), [0] * (sequences + 1), tile_rows)
    )
    assert tiles.shape == (expected, tile_rows)


@pytest.mark.parametrize(
    "rows",
    [
        Rows(jnp.bfloat16, (0, 128), 2, 16),
        Rows(jnp.bfloat16, (0, 128), 2, 16, num_tiles=3),
        Rows(jnp.bfloat16, (8, 128), 2, 16),
        Rows(jnp.bfloat16, (8, 128), 2, 16, num_tiles=0),
        Rows(jnp.float32, (8, 4), 0, 4),
        Rows(jnp.float32, (8, 0, 4), 2, 4, head_major=True),
    ],
    ids=["no_rows", "only_spare_tiles", "unused_rows", "no_tiles", "no_sequences", "no_heads"],
)
def test_no_tokens(implementation, rows):
    for check in (row_cases.check_tiles, row_cases.check_padding, row_cases.check_table):
        check(implementation, rows, [row_cases.no_tokens])


def test_lengths_leave_gaps(ops):
    x, where = counting(16), {"cu_seqlens": [0, 4, 9], "lengths": [3, 5]}
    stored = ops.ragged_store(new_like(x), ops.ragged_load(x, tile_rows=4, **where), **where)
    assert_array_equal(stored, [1, 2, 3, 0, 5, 6, 7, 8, 9, *[0] * 7])


def test_the_gradient_of_unused_rows_is_zero_in_dirty_memory(ops):
    def gradient(dirty, x):
        return jax.grad(lambda x: ops.ragged_load(x, [0, 3, 5], 4).sum())(x)

    in_dirty_memory = jax.jit(gradient, donate_argnums=0, keep_unused=True)
    assert_array_equal(
        in_dirty_memory(jnp.full(8, nan, jnp.float32), counting(8)), [1, 1, 1, 1, 1, 0, 0, 0]
    )


@pytest.mark.parametrize(
    ("side", "padded", "packed"),
    [
        ("right", [[2, 3, 0], [0, 0, 0], [4, 5, 6]], [0, 2, 3, 4, 5, 6, 0, 0, 0]),
        ("left", [[0, 2, 3], [0, 0, 0], [6, 7, 8]], [0, 2, 3, 0, 0, 6, 7, 8, 0]),
    ],
)
def test_truncation_keeps_the_rows_far_from_the_padding(ops, side, padded, packed):
    options = {"padding_side": side, "truncate": True}
    assert_array_equal(ops.unpack(counting(9), [1, 3, 3, 8], 3, **options), padded)
    nan_padded = np.where(padded, padded, nan).astype(np.float32)
    assert_array_equal(ops.pack(nan_padded, [1, 3, 3, 8], 9, **options), packed)


@pytest.mark.parametrize(
    ("sequences", "length", "row"), [(2050, 16, (32, 32)), (70_000, 1, (2, 32))]
)
def test_more_tiles_than_a_grid_axis_holds(ops, sequences, length, row):
    x = noise(np.random.default_rng(0), (sequences * length, *row), jnp.bfloat16)

    @jax.jit
    def round_trip(x, cu_seqlens):
        tiles = ops.ragged_load(x, cu_seqlens, length, num_tiles=sequences, head_major=True)
        return tiles, ops.ragged_store(new_like(x), tiles, cu_seqlens, head_major=True)

    expected = x.reshape(sequences, length, *row).swapaxes(1, 2), x
    assert_same_bits(round_trip(x, np.arange(sequences + 1) * length), expected)


@pytest.mark.parametrize("sequences", [5, 300])
def test_a_pytree_of_rows_shares_its_tiles(ops, sequences):
    rng = np.random.default_rng(0)
    leaves = {"q": ((3, 128), jnp.bfloat16), "gate": ((3,), np.float32), "token": ((), np.int32)}
    struct = {name: noise(rng, (700, *row), dtype) for name, (row, dtype) in leaves.items()}

    def round_trips(ops, x, cu_seqlens):
        tiles = ops.ragged_load(x, cu_seqlens, 16, head_major=True)
        padded = ops.unpack(x, cu_seqlens, 9, truncate=True)
        stored = ops.ragged_store(jax.tree.map(new_like, x), tiles, cu_seqlens, head_major=True)
        return tiles, stored, padded, ops.pack(padded, cu_seqlens, 700, truncate=True)

    cu_seqlens = np.sort(rng.integers(0, 700, sequences + 1, np.int32))
    expected = reference.on_each_leaf(lambda x: round_trips(reference, x, cu_seqlens), struct)
    assert_same_bits(jax.jit(lambda *data: round_trips(ops, *data))(struct, cu_seqlens), expected)
