"""Indices and fill values, in the forms in which people pass them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from inputs import counting
from numpy.testing import assert_array_equal
from reference import assert_same_bits

INDICES = {
    "offsets": [[120, 3], [0, 126], [60, 60]],
    "extents": [[16, 2], [3, 16], [127, 0]],
    "cu_seqlens": [3, 40, 40, 127],
    "lengths": [30, 0, 87],
}


def use_every_index(ops, x, offsets, extents, cu_seqlens, lengths):
    """The tiles end past 127, where 8-bit arithmetic on the indices would wrap."""
    tiles = ops.tile_load(x, offsets, (16, 16), extents=extents)
    rows = ops.ragged_load(x, cu_seqlens, 64, lengths=lengths)
    return (
        ops.tile_store(x, -tiles, offsets, extents=extents),
        ops.tile_add(x, tiles, offsets, extents=extents, mode="wrap"),
        ops.tile_copy(x, -x, offsets, extents, (16, 16)),
        ops.ragged_store(x, -rows, cu_seqlens, lengths=lengths),
        ops.pack(ops.unpack(x, cu_seqlens, 90, lengths=lengths), cu_seqlens, 300, lengths=lengths),
    )


def check_indices(function, convert):
    x = np.asarray(counting(300, 130))
    converted = {name: convert(values) for name, values in INDICES.items()}
    assert_same_bits(function(x, **converted), use_every_index(reference, x, **INDICES))


def as_tuples(values):
    return tuple(map(as_tuples, values)) if isinstance(values, list) else values


HOST_FORMS = {
    "lists": list,
    "tuples": as_tuples,
    "int64": np.int64,
    "uint64": np.uint64,
    "uint8": np.uint8,
    "int8": np.int8,
    "strided_view": lambda values: np.repeat(values, 2, axis=-1)[..., ::2],
    "reversed_view": lambda values: np.array(values[::-1])[::-1],
    "fortran_order": np.asfortranarray,
    "lists_of_numpy_scalars": lambda values: jax.tree.map(np.int16, values),
    "lists_of_jax_scalars": lambda values: jax.tree.map(jnp.int32, values),
    "jax_uint16": lambda values: jnp.array(values, jnp.uint16),
}


@pytest.mark.parametrize("form", HOST_FORMS)
def test_concrete_indices(ops, form):
    check_indices(lambda *x, **indices: use_every_index(ops, *x, **indices), HOST_FORMS[form])


@pytest.mark.parametrize("dtype", [jnp.int8, jnp.uint8, jnp.uint32, jnp.int64])
def test_traced_indices(ops, dtype):
    with jax.enable_x64(np.dtype(dtype).itemsize == 8):
        function = jax.jit(lambda *x, **indices: use_every_index(ops, *x, **indices))
        check_indices(function, lambda values: np.array(values, dtype))


def test_lists_that_mix_tracers_and_numbers(ops):
    @jax.jit
    def load(x, i):
        tiles = ops.tile_load(x, [(i, 0), (2**40, i)], (1, 2), extents=[1, i])
        return tiles, ops.unpack(x[:, 0], [0, i, 3], 2, lengths=(i, 1))

    tiles, padded = load(counting(3, 3), 2)
    assert_array_equal(tiles, [[[7, 8]], [[0, 0]]])
    assert_array_equal(padded, [[1, 4], [7, 0]])


def test_new_index_values_do_not_recompile(ops):
    traces = []

    @jax.jit
    def load(x, offsets):
        traces.append(offsets)
        return ops.tile_load(x, offsets, (2,))

    loaded = [load(counting(9), np.int32([start])).tolist() for start in (0, 8, -1)]
    assert (loaded, len(traces)) == ([[1, 2], [9, 0], [0, 1]], 1)


def extreme_values(dtype):
    info = np.iinfo(dtype)
    beyond_int32 = (2**31, 2**31 + 5, 2**32 + 1, 2**40 + 3, -(2**31) - 1, -(2**32) + 2)
    values = [info.min, info.min + 1, info.max - 1, info.max, 3, *beyond_int32]
    return np.array([value for value in values if info.min <= value <= info.max], dtype)


def load_and_add_in_every_mode(ops, x, offsets):
    tiles = np.ones((len(offsets), 4), np.float32)
    return (
        [ops.tile_load(x, offsets, (4,), mode=mode) for mode in ("fill", "edge", "wrap")],
        [ops.tile_add(x, tiles, offsets, mode=mode) for mode in ("drop", "edge", "wrap")],
        ops.tile_load(x, np.zeros((len(offsets), 1), np.int32), (4,), extents=offsets),
        ops.tile_copy(x, -x, offsets, offsets[::-1], (4,)),
    )


@pytest.mark.parametrize("dtype", [jnp.int8, jnp.int32, jnp.uint32, jnp.int64, jnp.uint64])
@pytest.mark.parametrize("traced", [False, True], ids=["concrete", "traced"])
def test_extreme_offsets_and_extents_keep_their_meaning(ops, dtype, traced):
    x, offsets = np.asarray(counting(11)), extreme_values(dtype)[:, None]
    with jax.enable_x64(traced and offsets.itemsize == 8):
        if traced:
            actual = jax.jit(lambda *data: load_and_add_in_every_mode(ops, *data))(x, offsets)
        else:
            actual = jax.jit(lambda x: load_and_add_in_every_mode(ops, x, offsets))(x)
    assert_same_bits(actual, load_and_add_in_every_mode(reference, x, offsets))


def test_python_integers_past_64_bits_keep_their_meaning(ops):
    x, offsets = np.asarray(counting(11)), [[10**30], [-(10**30)], [2]]
    assert_same_bits(
        load_and_add_in_every_mode(ops, x, offsets),
        load_and_add_in_every_mode(reference, x, offsets),
    )


@pytest.mark.parametrize(
    ("dtype", "huge"), [(np.uint32, 2**32 - 1), (np.int64, 2**32 + 1), (np.uint64, 2**64 - 1)]
)
def test_huge_traced_row_indices_are_clipped_not_wrapped(ops, dtype, huge):
    unpack = jax.jit(lambda x, cu, lengths: ops.unpack(x, cu, 3, lengths=lengths))
    with jax.enable_x64(np.dtype(dtype).itemsize == 8):
        padded = unpack(counting(5), np.array([0, 2, huge], dtype), np.array([huge, huge], dtype))
    assert_array_equal(padded, [[1, 2, 0], [3, 4, 5]])


def fills(ops, x, fill_value):
    """The padding that each filling operation gives for a one-element `x`."""
    padded = (
        ops.tile_load(x, [0], (2,), fill_value=fill_value),
        ops.tile_copy(
            jax.tree.map(lambda leaf: leaf.repeat(2), x), x, [0], [0], (2,), fill_value=fill_value
        ),
        ops.ragged_load(x, [0, 1], 2, fill_value=fill_value),
        ops.unpack(x, [0, 1], 2, fill_value=fill_value),
    )
    return jax.tree.map(lambda leaf: np.asarray(leaf).ravel()[1:], padded)


def from_bits(pattern, dtype):
    return np.array(pattern, f"u{np.dtype(dtype).itemsize}").view(dtype)[()]


@pytest.mark.parametrize(
    ("dtype", "fill_value", "expected"),
    [
        (np.bool_, True, True),
        (np.int8, -128, -128),
        (np.uint32, 2**32 - 1, 2**32 - 1),
        (np.int32, 3.0, 3),
        (np.int32, np.uint8(200), 200),
        (np.int64, 2**63 - 1, 2**63 - 1),
        (np.uint64, 2**64 - 3, 2**64 - 3),
        (np.float32, -0.0, -0.0),
        (np.float32, -np.inf, -np.inf),
        (np.float32, 0.1, 0.1),
        # A double rounds this down to a tie, which then rounds down again.
        (np.float32, 2**60 + 2**36 + 1, 2**60 + 2**37),
        (np.float32, from_bits(0x7F800123, np.float32), from_bits(0x7F800123, np.float32)),
        (np.float64, 0.1, 0.1),
        (np.float16, 65504, 65504),
        (jnp.bfloat16, np.nan, np.nan),
        (jnp.float8_e4m3fn, 448, 448),
        (jnp.float8_e8m0fnu, 0, from_bits(0, jnp.float8_e8m0fnu)),
        (jnp.float8_e8m0fnu, 4, 4),
        (np.complex64, 1 - 2j, 1 - 2j),
        (np.complex128, 0.1 + 3j, 0.1 + 3j),
    ],
)
def test_fill_values_are_converted_straight_to_the_dtype(ops, dtype, fill_value, expected):
    with jax.enable_x64(np.dtype(dtype).itemsize >= 8):
        actual = fills(ops, np.ones(1, dtype), fill_value)
    assert_same_bits(actual, (np.array([expected], dtype),) * 4)


def test_a_concrete_jax_scalar_is_a_fill_value(ops):
    assert_same_bits(fills(ops, counting(1), jnp.float32(2.5)), (np.float32([2.5]),) * 4)


def test_fill_value_may_have_none_where_the_data_has(ops):
    x = {"kept": jnp.ones(1), "absent": None}
    tiles = ops.tile_load(x, [0], (2,), fill_value=jax.tree.map(lambda _: 7, x))
    assert (tiles["kept"].tolist(), tiles["absent"]) == ([1, 7], None)
    with pytest.raises(ValueError, match="fill_value has structure"):
        ops.tile_load(x, [0], (2,), fill_value={"kept": None, "absent": 7})


def test_fill_value_may_be_a_pytree_prefix(ops):
    x = {"ids": np.int32([1]), "features": (np.float32([1]), np.float16([1]))}
    expected = {"ids": np.int32([-100]), "features": (np.float32([0.5]), np.float16([0.5]))}
    assert_same_bits(fills(ops, x, {"ids": -100, "features": 0.5}), (expected,) * 4)


@pytest.mark.parametrize(
    "load",
    [
        lambda ops, x: ops.tile_load(x, [0], (3,), fill_value=7),
        lambda ops, x: ops.tile_copy(jnp.zeros(3), x, [0], [0], (3,), fill_value=7),
        lambda ops, x: ops.ragged_load(x, [0, 2], 3, num_tiles=1, fill_value=7)[0],
        lambda ops, x: ops.unpack(x, [0, 2], 3, fill_value=7)[0],
    ],
    ids=["tile_load", "tile_copy", "ragged_load", "unpack"],
)
def test_the_derivative_of_fill_is_zero(ops, load):
    primal, tangent = jax.jvp(lambda x: load(ops, x), (counting(2),), (-counting(2),))
    assert_array_equal([primal, tangent], [[1, 2, 7], [-1, -2, 0]])
