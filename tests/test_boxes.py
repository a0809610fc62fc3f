"""N-D tiles on small inputs whose answers are written out, many of them other libraries' bugs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from differential import assert_matches_reference
from inputs import canvas, counting, minus_ones, new_like, noise, small_integers
from numpy import inf, nan
from numpy.testing import assert_array_equal
from reference import assert_same_bits

import jax_tiles as jt


def test_narrow_rows(ops):
    assert_array_equal(ops.tile_load(counting(4, 4), [0, 0], (2, 2)), [[1, 2], [5, 6]])
    stored = ops.tile_store(minus_ones(4, 4), counting(2, 2), [0, 0])
    assert_array_equal(stored, [[1, 2, -1, -1], [3, 4, -1, -1], [-1] * 4, [-1] * 4])


def test_a_negative_offset_is_before_the_array(ops):
    assert_array_equal(ops.tile_load(counting(4), [-2], (4,)), [0, 0, 1, 2])
    assert_array_equal(ops.tile_store(minus_ones(4), counting(4) + 4, [-2]), [7, 8, -1, -1])


@pytest.mark.parametrize("operation", ["tile_store", "tile_add"])
def test_minus_one_skips_only_a_tile_of_one_element(ops, operation):
    write, zeros = getattr(ops, operation), jnp.zeros(4)
    assert_array_equal(
        write(zeros, jnp.array([[7], [nan], [nan]]), [[2], [-1], [-1]]), [0, 0, 7, 0]
    )
    assert_array_equal(write(zeros, jnp.array([[nan, 7]]), [[-1]]), [7, 0, 0, 0])


def test_minus_one_as_no_slot_leaves_the_last_cell_alone(ops):
    stored = ops.tile_store(minus_ones(4), jnp.array([[7], [nan], [nan]]), [[2], [-1], [-1]])
    assert_array_equal(stored, [-1, -1, 7, -1])


def test_inf_stays_in_its_own_cell(ops):
    x, offsets = jnp.ones((4, 4)).at[1, 2].set(inf), jt.grid_offsets((4, 4), (3, 3))
    tiles = ops.tile_load(x, offsets, (3, 3))
    assert_same_bits(tiles, reference.tile_load(x, offsets, (3, 3)))
    assert_array_equal(ops.tile_add(new_like(x), tiles, offsets), x)
    assert_array_equal(ops.tile_store(new_like(x), tiles, offsets), x)


def test_huge_offsets_are_outside_the_array(ops):
    offsets, tiles = np.array([[2**31 - 2], [-(2**31)], [2**32 + 1]]), jnp.ones((3, 4))
    assert_array_equal(ops.tile_load(counting(10), offsets, (4,), fill_value=1), tiles)
    assert_array_equal(ops.tile_store(counting(10), tiles, offsets), counting(10))
    assert_array_equal(ops.tile_add(counting(10), tiles, offsets), counting(10))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("fill", [9, 9, 1, 2, 3, 9, 9, 9]),
        ("edge", [1, 1, 1, 2, 3, 3, 3, 9]),
        ("wrap", [2, 3, 1, 2, 3, 1, 2, 9]),
    ],
)
def test_modes_on_a_tile_larger_than_the_array(ops, mode, expected):
    tile = ops.tile_load(counting(3), [-2], (8,), extents=[7], mode=mode, fill_value=9)
    assert_array_equal(tile, expected)


@pytest.mark.parametrize(
    ("array", "batch", "axes", "shape", "expected"),
    [
        ((20, 30, 3), (5,), None, (8, 6), (5, 8, 6, 3)),
        ((3, 20, 30), (5,), (1, 2), (8, 6), (5, 3, 8, 6)),
        ((3, 20, 30), (2, 5), (-1, 1), (8, 6), (2, 5, 3, 6, 8)),
        ((20, 30), (), None, (1,), (1, 30)),
    ],
)
def test_tiles_keep_the_axis_order(ops, array, batch, axes, shape, expected):
    offsets = np.zeros((*batch, len(shape)), int)
    tiles = jax.eval_shape(lambda: ops.tile_load(jnp.zeros(array), offsets, shape, axes=axes))
    assert tiles.shape == expected


def test_one_row_at_each_alignment_of_the_destination(ops):
    rng = np.random.default_rng(0)
    dst, row = canvas(rng, (4, 46), jnp.bfloat16), noise(rng, (1, 46), jnp.bfloat16)
    for start in range(4):
        assert_same_bits(ops.tile_store(dst, row, [start]), reference.tile_store(dst, row, [start]))


@pytest.mark.parametrize("aligned", [False, True])
def test_load_from_a_slice_that_starts_at_an_odd_byte(ops, aligned):
    x = noise(np.random.default_rng(0), (300,), np.uint8)
    load = jax.jit(lambda x: ops.tile_load(x[1:257], [[0], [128]], (128,), aligned=aligned))
    assert_same_bits(load(x), x[1:257].reshape(2, 128))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("fill", [0, 0, 0, 0, 0, 0, 0, 0, 1, 1]),
        ("edge", [0, 0, 0, 0, 0, 0, 0, 0, 1, 3]),
        ("wrap", [1, 1, 0, 0, 0, 0, 0, 0, 1, 1]),
    ],
)
def test_gradient_of_a_load_at_the_edge(ops, mode, expected):
    gradient = jax.grad(lambda x, offset: ops.tile_load(x, offset, (4,), mode=mode).sum())
    assert_array_equal(gradient(counting(10), jnp.array([8])), expected)
    assert_array_equal(jax.vmap(gradient)(counting(2, 10), jnp.full((2, 1), 8)), [expected] * 2)


def test_overwritten_cells_get_no_gradient(ops):
    gradient = jax.grad(lambda dst: ops.tile_store(dst, jnp.ones(2), [1]).sum())
    assert_array_equal(gradient(counting(4)), [1, 0, 0, 1])


def test_the_later_tile_wins_and_takes_the_gradient(ops):
    tiles = jnp.array([[1.0, 1, 1], [2, 2, 2]])
    stored, pullback = jax.vjp(lambda t: ops.tile_store(minus_ones(4), t, [[0], [1]]), tiles)
    assert_array_equal(stored, [1, 2, 2, 2])
    assert_array_equal(pullback(jnp.ones(4))[0], [[1, 0, 0], [1, 1, 1]])
    assert_array_equal(pullback(jnp.array([1, nan, nan, 1]))[0], [[1, 0, 0], [nan, nan, 1]])


def test_later_means_row_major_order_over_the_batch(ops):
    stored = ops.tile_store(minus_ones(2), counting(2, 2, 1), [[[1], [0]], [[0], [1]]])
    assert_array_equal(stored, [3, 4])


def test_nan_in_padding_reaches_no_result_or_gradient(ops):
    tiles, where = jnp.array([[nan, 5, 6, nan]]), {"offsets": [[-1]], "extents": [3]}
    assert_array_equal(ops.tile_store(minus_ones(3), tiles, **where), [5, 6, -1])
    assert_array_equal(ops.tile_add(minus_ones(3), tiles, **where), [4, 5, -1])
    _, pullback = jax.vjp(
        lambda x: ops.tile_load(x, shape=(4,), fill_value=nan, **where), counting(3)
    )
    assert_array_equal(pullback(tiles)[0], [5, 6, 0])


def test_copy_within_one_array_reads_the_old_values(ops):
    shift = jax.jit(lambda x: ops.tile_copy(x, x, [[1], [3]], [[0], [2]], (2,)), donate_argnums=0)
    assert_array_equal(shift(counting(6)), [1, 1, 2, 3, 4, 6])


def test_copy_writes_fill_for_what_lies_outside_the_source(ops):
    copied = ops.tile_copy(minus_ones(6), counting(2), [1], [-1], (5,), extents=[4], fill_value=9)
    assert_array_equal(copied, [-1, 9, 1, 2, 9, -1])


def test_extents_and_copy_offsets_broadcast_over_the_batch(ops):
    x = counting(9, 9)
    where = (np.array([[[0, 0]], [[5, 4]]]), np.array([[1, 1], [7, 2], [3, 6]]), (3, 3))
    extents = np.array([[2, 3], [3, 1], [1, 2]])
    assert_same_bits(
        ops.tile_copy(-x, x, *where, extents=extents),
        reference.tile_copy(-x, x, *where, extents=extents),
    )


def test_a_struct_is_a_pytree_with_axes_resolved_for_each_leaf(ops):
    rng = np.random.default_rng(0)
    struct = {
        "mass": small_integers(rng, (12,), jnp.bfloat16),
        "pose": (small_integers(rng, (3, 9), np.float32), small_integers(rng, (6, 6, 12), np.int8)),
    }
    offsets, axes = np.array([[-1], [7], [2]]), {"axes": (-1,)}

    def operations(ops, x):
        tiles = ops.tile_load(x, offsets, (4,), **axes)
        return (
            tiles,
            ops.tile_store(jax.tree.map(new_like, x), tiles, offsets + 1, **axes),
            ops.tile_add(x, tiles, offsets, **axes),
            ops.tile_copy(x, x, offsets, offsets[::-1], (4,), **axes),
        )

    expected = reference.on_each_leaf(lambda leaf: operations(reference, leaf), struct)
    assert_same_bits(jax.jit(lambda x: operations(ops, x))(struct), expected)


@pytest.mark.parametrize(
    ("array", "shape", "count"),
    [((5, 6), (2, 3), 0), ((0, 6), (2, 3), 4), ((5, 6, 0), (2, 3), 4), ((5, 6), (0, 3), 4)],
    ids=["no_tiles", "empty_tiled_axis", "empty_carried_axis", "empty_tiles"],
)
def test_empty_inputs(implementation, array, shape, count):
    def program(ops, x, tiles, offsets):
        def store(dst, tiles):
            return ops.tile_store(dst, tiles, offsets)

        return {
            "load": ops.tile_load(x, offsets, shape, fill_value=3),
            "store": [store(x, tiles), store(new_like(x), tiles)],
            "add": [ops.tile_add(dst, tiles, offsets) for dst in (x, new_like(x))],
            "copy": ops.tile_copy(
                np.ones((4, 4, *array[2:]), np.float32), x, offsets, offsets, shape
            ),
            "gradients": ops.pullback(store, (x, tiles), x),
        }

    tiles = counting(*reference.tiles_shape(array, (count,), shape))
    arrays = np.asarray(counting(*array)), np.asarray(tiles), np.ones((count, 2), np.int32)
    assert_matches_reference(program, implementation, {"empty": arrays})


def test_a_broken_disjoint_promise_spoils_only_the_overlap(ops):
    stored = ops.tile_store(minus_ones(9), counting(2, 4), [[1], [3]], disjoint=True)
    assert_array_equal(np.delete(stored, [3, 4]), [-1, 1, 2, 7, 8, -1, -1])


@pytest.mark.quick
def test_a_broken_alignment_promise_spoils_only_those_tiles(ops):
    x, tiles = counting(6, 32), -counting(5, 1, 8)
    offsets = np.int32([[0, 1], [0, 27], [1, -3], [4, 8], [5, 28]])
    extents = np.int32([[1, 8], [1, 7], [1, 5], [1, 4], [1, 8]])

    def kept_promises(ops, offsets, extents):
        options = {"extents": extents, "aligned": True}
        return (
            ops.tile_load(x, offsets, (1, 8), **options)[3:],
            ops.tile_store(x, tiles, offsets, **options)[3:],
            ops.tile_store(x, tiles, offsets, disjoint=True, **options)[3:],
            ops.tile_add(x, tiles, offsets, **options)[3:],
        )

    actual = jax.jit(lambda *indices: kept_promises(ops, *indices))(offsets, extents)
    assert_same_bits(actual, kept_promises(reference, offsets, extents))


@pytest.mark.parametrize(
    ("size", "tile", "step", "expected"),
    [
        (8, 4, None, [0, 4]),
        (9, 4, None, [0, 4, 8]),
        (3, 4, None, [0]),
        (0, 4, None, []),
        (8, 4, 2, [0, 2, 4]),
        (9, 4, 2, [0, 2, 4, 6]),
        (10, 2, 5, [0, 5]),
        (11, 2, 5, [0, 5, 10]),
    ],
)
def test_grid_offsets_stop_at_the_first_tile_that_reaches_the_end(size, tile, step, expected):
    offsets = jt.grid_offsets((size,), (tile,), step=step)
    assert isinstance(offsets, np.ndarray)
    assert_same_bits(offsets, np.int32(expected)[:, None])


def test_grid_offsets_have_one_axis_for_each_tiled_axis():
    expected = [[[0, 0], [0, 2], [0, 4]], [[3, 0], [3, 2], [3, 4]]]
    assert_same_bits(jt.grid_offsets((6, 7), (4, 3), step=(3, 2)), np.int32(expected))
    assert jt.grid_offsets((6, 7), (4, 3), step=1).shape == (3, 5, 2)
