"""Bad input is refused at trace time, by name; bad index values when concrete, or by checkify."""

import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from jax import ShapeDtypeStruct
from jax.experimental import checkify
from reference import assert_same_bits

import jax_tiles as jt

X = np.arange(16 * 8, dtype=np.float32).reshape(16, 8)
TILES = np.ones((2, 4, 4), np.float32)
OFFSETS = np.int32([[0, 0], [14, 4]])
CU_SEQLENS = np.int32([0, 5, 12])

VALID_CALLS = {
    "tile_load": {"x": X, "offsets": OFFSETS, "shape": (4, 4)},
    "tile_store": {"dst": X, "tiles": TILES, "offsets": OFFSETS},
    "tile_add": {"dst": X, "tiles": TILES, "offsets": OFFSETS},
    "tile_copy": {
        "dst": X,
        "src": -X,
        "dst_offsets": OFFSETS,
        "src_offsets": OFFSETS,
        "shape": (4, 4),
    },
    "grid_offsets": {"array_shape": (16, 8), "tile_shape": (4, 4)},
    "ragged_load": {"x": X, "cu_seqlens": CU_SEQLENS, "tile_rows": 4},
    "ragged_store": {"dst": X, "tiles": np.ones((5, 4, 8), np.float32), "cu_seqlens": CU_SEQLENS},
    "tile_table": {"cu_seqlens": CU_SEQLENS, "tile_rows": 4, "total_rows": 16},
    "unpack": {"x": X, "cu_seqlens": CU_SEQLENS, "max_length": 12},
    "pack": {"padded": np.ones((2, 12, 8), np.float32), "cu_seqlens": CU_SEQLENS, "total_rows": 16},
}
BOXES, ROWS = "tile_load tile_store tile_add", "ragged_load ragged_store tile_table unpack pack"
WRITES = "tile_store tile_add"
EITHER = (TypeError, ValueError)


def call(operation, ops=jt, **changes):
    return getattr(ops, operation)(**VALID_CALLS[operation] | changes)


def for_each_operation(rows):
    """Expands `(name, operations, *values)` to one test for each operation."""
    return [
        pytest.param(operation, *values, id=f"{operation}-{name}")
        for name, operations, *values in rows
        for operation in operations.split()
    ]


@pytest.mark.parametrize("operation", VALID_CALLS)
def test_the_calls_are_valid_until_changed(operation):
    assert jax.tree.leaves(jax.eval_shape(lambda: call(operation)))


KEYS = jax.eval_shape(lambda: jax.random.split(jax.random.key(0), (16, 8)))

# The first argument changed is the one that the message must name.
BAD_ARGUMENTS = [
    ("float_offsets", BOXES, EITHER, {"offsets": OFFSETS * 1.0}),
    ("floats_in_a_list", BOXES, EITHER, {"offsets": [[0, 0], [1.5, 0]]}),
    ("bool_offsets", BOXES, EITHER, {"offsets": OFFSETS > 0}),
    ("scalar_offsets", BOXES, EITHER, {"offsets": 3}),
    ("uneven_lists", BOXES, EITHER, {"offsets": [[0, 0], [1]]}),
    ("no_tiled_axes", BOXES, EITHER, {"offsets": OFFSETS[:, :0]}),
    ("more_axes_than_the_array", BOXES, EITHER, {"offsets": np.zeros((2, 3), int)}),
    ("no_last_axis", "tile_load", EITHER, {"offsets": [0, 4, 8], "shape": (4,)}),
    ("no_last_axis", WRITES, EITHER, {"offsets": [0, 4, 8], "tiles": X[:3, None]}),
    ("repeated_axis", f"{BOXES} tile_copy", ValueError, {"axes": (1, -1)}),
    ("axis_out_of_range", f"{BOXES} tile_copy", ValueError, {"axes": (0, 2)}),
    ("too_few_axes", f"{BOXES} tile_copy", EITHER, {"axes": (0,)}),
    ("negative_size", "tile_load tile_copy", ValueError, {"shape": (4, -1)}),
    ("float_size", "tile_load tile_copy", EITHER, {"shape": (4, 2.5)}),
    ("too_few_sizes", "tile_load tile_copy", EITHER, {"shape": (4,)}),
    ("float_extents", f"{BOXES} tile_copy", EITHER, {"extents": [1.0, 2.0]}),
    ("extents_broadcast_over_k", f"{BOXES} tile_copy", EITHER, {"extents": [[1], [2]]}),
    ("extents_of_other_batch", f"{BOXES} tile_copy", EITHER, {"extents": np.ones((3, 2), int)}),
    ("extents_add_a_batch_axis", BOXES, EITHER, {"extents": np.ones((3, 2, 2), int)}),
    ("mode_of_add", "tile_load", ValueError, {"mode": "drop"}),
    ("mode_of_load", "tile_add", ValueError, {"mode": "fill"}),
    ("edge_of_nothing", "tile_load", ValueError, {"mode": "edge", "x": X[:0]}),
    ("wrap_of_nothing", "tile_load", ValueError, {"mode": "wrap", "x": X[:, :0]}),
    ("wrap_of_nothing", "tile_add", ValueError, {"mode": "wrap", "dst": X[:0]}),
    ("other_dtype", WRITES, TypeError, {"tiles": TILES.astype(np.int32)}),
    ("other_dtype", "tile_copy", TypeError, {"src": X.astype(np.float16)}),
    ("other_dtype", "ragged_store", TypeError, {"tiles": np.ones((5, 4, 8), np.int32)}),
    ("new_of_other_dtype", WRITES, TypeError, {"dst": ShapeDtypeStruct(X.shape, np.int8)}),
    ("other_batch", WRITES, EITHER, {"tiles": TILES[:1]}),
    ("other_rank", f"{WRITES} ragged_store", EITHER, {"tiles": TILES[0]}),
    ("other_carried_size", WRITES, EITHER, {"tiles": TILES, "offsets": OFFSETS[:, :1]}),
    ("other_row_size", "ragged_store", EITHER, {"tiles": TILES}),
    ("other_head_count", "ragged_store", EITHER, {"tiles": TILES, "head_major": True}),
    ("other_structure", f"{WRITES} ragged_store", EITHER, {"dst": {"a": X}}),
    ("uneven_tile_sizes", WRITES, EITHER, {"tiles": (TILES, TILES[:, :3]), "dst": (X, X)}),
    ("uneven_row_counts", "ragged_load unpack", EITHER, {"x": (X, X[:15])}),
    ("other_rank", "tile_copy", EITHER, {"src": X[..., None]}),
    ("other_carried_size", "tile_copy", EITHER, {"src": TILES, "dst": TILES[..., :3]}),
    ("other_batch", "tile_copy", EITHER, {"src_offsets": np.zeros((3, 2), int)}),
    ("broadcast_over_k", "tile_copy", EITHER, {"src_offsets": OFFSETS[:, :1]}),
    ("unaligned_tile", "tile_load tile_copy", ValueError, {"aligned": True, "shape": (4, 3)}),
    ("unaligned_tile", WRITES, ValueError, {"aligned": True, "tiles": TILES[..., :3]}),
    ("unaligned_array", "tile_load", ValueError, {"aligned": True, "x": X[:, :7]}),
    ("unaligned_array", f"{WRITES} tile_copy", ValueError, {"aligned": True, "dst": X[:, :7]}),
    ("unaligned_source", "tile_copy", ValueError, {"aligned": True, "src": X[:, :7]}),
    ("unknown", f"{BOXES} tile_copy ragged_load pack", ValueError, {"implementation": "cuda"}),
    ("array_fill", "tile_load tile_copy ragged_load unpack", EITHER, {"fill_value": np.ones(8)}),
    ("fill_of_other_structure", "tile_load unpack", EITHER, {"fill_value": {"a": 0}}),
    ("unequal_lengths", "grid_offsets", ValueError, {"tile_shape": (4,)}),
    ("zero_size", "grid_offsets", ValueError, {"tile_shape": (4, 0)}),
    ("zero_step", "grid_offsets", ValueError, {"step": 0}),
    ("too_many_steps", "grid_offsets", ValueError, {"step": (1, 2, 3)}),
    ("float_offsets", ROWS, EITHER, {"cu_seqlens": CU_SEQLENS * 1.0}),
    ("offsets_of_rank_2", ROWS, EITHER, {"cu_seqlens": CU_SEQLENS[None]}),
    ("no_offsets", ROWS, EITHER, {"cu_seqlens": CU_SEQLENS[:0]}),
    ("float_lengths", ROWS, EITHER, {"lengths": [1.0, 2.0]}),
    ("a_length_too_many", ROWS, EITHER, {"lengths": [1, 2, 0]}),
    ("zero_rows", "ragged_load tile_table", ValueError, {"tile_rows": 0}),
    ("float_rows", "ragged_load tile_table", EITHER, {"tile_rows": 4.5}),
    ("negative_count", "ragged_load tile_table", ValueError, {"num_tiles": -1}),
    ("negative_length", "unpack", ValueError, {"max_length": -1}),
    ("negative_total", "pack tile_table", ValueError, {"total_rows": -1}),
    ("total_past_int32", "pack tile_table", ValueError, {"total_rows": 2**31}),
    ("unknown_side", "pack unpack", ValueError, {"padding_side": "both"}),
    ("other_sequence_count", "pack", EITHER, {"padded": np.ones((3, 12, 8), np.float32)}),
    ("no_length_axis", "pack", EITHER, {"padded": np.ones(2, np.float32)}),
    ("no_row_axis", "ragged_load unpack", EITHER, {"x": np.float32(1)}),
]


@pytest.mark.parametrize(("operation", "error", "changes"), for_each_operation(BAD_ARGUMENTS))
def test_a_bad_argument_is_named(operation, error, changes):
    with pytest.raises(error, match=rf"\b{next(iter(changes))}\b"):
        jax.eval_shape(lambda: call(operation, **changes))


@pytest.mark.parametrize(
    ("offsets", "remedy"), [([0, 4, 8], r"None\]"), ([[0.0]], "astype|integer")]
)
def test_common_slips_with_offsets_say_what_to_write(offsets, remedy):
    with pytest.raises(EITHER, match=remedy):
        jt.tile_load(X, np.array(offsets), (4,))


@pytest.mark.parametrize(("dtype", "name"), [(np.bool_, "bool"), (KEYS.dtype, "key")])
def test_tile_add_refuses_what_has_no_sum(dtype, name):
    data = ShapeDtypeStruct(X.shape, dtype), ShapeDtypeStruct(TILES.shape, dtype)
    with pytest.raises(TypeError, match=name):
        jax.eval_shape(lambda *data: jt.tile_add(*data, OFFSETS), *data)


def test_the_kernels_refuse_sub_byte_dtypes():
    with pytest.raises(EITHER, match="int4"):
        call("tile_load", x=np.ones(X.shape, jnp.int4), implementation="ffi")


@pytest.mark.parametrize(
    ("operation", "argument"),
    [("tile_load", "x"), ("tile_store", "dst"), ("ragged_load", "x"), ("ragged_store", "dst")],
)
def test_a_tiled_axis_past_int32_is_refused(operation, argument):
    huge = ShapeDtypeStruct((2**31, 8), np.float32)
    with pytest.raises(ValueError, match=str(2**31)):
        jax.eval_shape(lambda array: call(operation, **{argument: array}), huge)


def test_a_carried_axis_may_be_past_int32():
    huge = ShapeDtypeStruct((4, 2**31), np.int8)
    assert jax.eval_shape(lambda x: jt.tile_load(x, [1], (2,)), huge).shape == (2, 2**31)


@pytest.mark.parametrize(
    ("operation", "argument"),
    [
        ("tile_load", "fill_value"),
        ("ragged_load", "tile_rows"),
        ("ragged_load", "num_tiles"),
        ("unpack", "max_length"),
        ("pack", "total_rows"),
    ],
)
def test_static_arguments_cannot_be_traced(operation, argument):
    with pytest.raises(EITHER, match=argument):
        jax.eval_shape(lambda value: call(operation, **{argument: value}), 16)


@pytest.mark.parametrize("operation", ["tile_load", "unpack"])
@pytest.mark.parametrize(
    ("dtype", "fill_value"),
    [
        (np.uint8, -1),
        (np.int8, 128),
        (np.int32, 2**31),
        (np.int32, 0.5),
        (np.int32, np.nan),
        (np.int32, np.inf),
        (jnp.int4, 8),
        (np.bool_, 2),
        (np.float16, 1e5),
        (np.float32, 1e39),
        (np.float32, 10**400),
        (np.float32, 1j),
        (jnp.float8_e4m3fn, 1000),
        (jnp.float8_e4m3fn, -np.inf),
        (jnp.float8_e8m0fnu, -1),
        (np.complex64, 1e39j),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)[:12]),
)
def test_a_fill_value_that_the_dtype_cannot_hold_is_refused(operation, dtype, fill_value):
    with pytest.raises(ValueError, match="fill_value"):
        call(operation, x=np.ones(X.shape, dtype), fill_value=fill_value)


TOO_FEW_TILES = {"cu_seqlens": [0, 5, 12]}
TOO_LONG = {"cu_seqlens": [0, 13, 16]}

# (name, operations, the argument to name, index values, static options)
BAD_ROW_VALUES = [
    ("decreasing", ROWS, "cu_seqlens", {"cu_seqlens": [0, 12, 8]}, {}),
    ("dip", "ragged_load", "cu_seqlens", {"cu_seqlens": [0, 12, 8, 16]}, {}),
    ("past_the_end", ROWS, "cu_seqlens", {"cu_seqlens": [0, 12, 99]}, {}),
    ("just_past_the_end", "ragged_load", "cu_seqlens", {"cu_seqlens": [0, 12, 17]}, {}),
    ("negative", "ragged_load", "cu_seqlens", {"cu_seqlens": [0, 12, -2]}, {}),
    ("padding_in_the_middle", "ragged_load", "cu_seqlens", {"cu_seqlens": [0, -1, 12]}, {}),
    ("length_past_its_slot", ROWS, "lengths", {"lengths": [6, 7]}, {}),
    ("negative_length", "ragged_load", "lengths", {"lengths": [5, -2]}, {}),
    ("too_few_tiles", "ragged_load tile_table", "num_tiles", TOO_FEW_TILES, {"num_tiles": 3}),
    ("too_few_tiles", "ragged_store", "tiles", TOO_FEW_TILES, {"tiles": X[:12].reshape(3, 4, 8)}),
    ("too_long", "unpack pack", "truncate", TOO_LONG, {}),
    ("too_long_on_the_left", "unpack pack", "truncate", TOO_LONG, {"padding_side": "left"}),
]
ALIGNED = {"aligned": True}
BAD_BOX_VALUES = [
    ("unaligned_offset", BOXES, "offsets", {"offsets": [[0, 0], [1, 2]]}, ALIGNED),
    ("unaligned_extent", f"{BOXES} tile_copy", "extents", {"extents": [4, 3]}, ALIGNED),
    ("unaligned_source", "tile_copy", "src_offsets", {"src_offsets": [[0, 0], [1, -2]]}, ALIGNED),
    ("unaligned_target", "tile_copy", "dst_offsets", {"dst_offsets": [[0, 1], [1, 4]]}, ALIGNED),
]
VALUE_COLUMNS = ("operation", "argument", "indices", "options")


@pytest.mark.parametrize(VALUE_COLUMNS, for_each_operation(BAD_ROW_VALUES + BAD_BOX_VALUES))
@pytest.mark.parametrize("convert", [list, jnp.array], ids=["list", "jax_array"])
def test_bad_concrete_values_are_refused(operation, argument, indices, options, convert):
    with pytest.raises(ValueError, match=argument):
        call(operation, **{name: convert(values) for name, values in indices.items()}, **options)


def test_a_huge_concrete_row_offset_does_not_wrap_into_range():
    with pytest.raises(ValueError, match="cu_seqlens"):
        call("ragged_load", cu_seqlens=np.array([0, 5, 2**32 + 12]))


@pytest.mark.parametrize(VALUE_COLUMNS, for_each_operation(BAD_ROW_VALUES + BAD_BOX_VALUES))
def test_bad_values_are_refused_every_time(operation, argument, indices, options):
    arrays = {name: jnp.array(values) for name, values in indices.items()}
    for _ in range(2):
        with pytest.raises(ValueError, match=argument):
            call(operation, **arrays, **options)


# (operation, index argument, options, a value that is bad as the argument's last)
REPEATED_CALLS = [("unpack", "cu_seqlens", {}, 17), ("tile_load", "offsets", ALIGNED, 3)]
each_repeated_call = pytest.mark.parametrize(
    ("operation", "argument", "options", "bad"), REPEATED_CALLS, ids=["rows", "aligned"]
)


@each_repeated_call
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_numpy_array_that_changes_is_checked_again(operation, argument, options, bad, dtype):
    values = VALID_CALLS[operation][argument].astype(dtype)
    call(operation, **{argument: values}, **options).block_until_ready()
    values.flat[-1] = bad
    with pytest.raises(ValueError, match=argument):
        call(operation, **{argument: values}, **options)


@each_repeated_call
def test_a_new_array_in_the_place_of_a_freed_one_is_checked(operation, argument, options, bad):
    good = VALID_CALLS[operation][argument]
    broken = good.copy()
    broken.flat[-1] = bad
    for _ in range(20):
        call(operation, **{argument: jax.device_put(good)}, **options)
        with pytest.raises(ValueError, match=argument):
            call(operation, **{argument: jax.device_put(broken)}, **options)


@each_repeated_call
def test_checked_indices_are_not_kept_alive(operation, argument, options, bad):
    values = jnp.array(VALID_CALLS[operation][argument])
    call(operation, **{argument: values}, **options).block_until_ready()
    survivor = weakref.ref(values)
    del values
    assert survivor() is None


def test_values_that_passed_are_checked_again_for_other_sizes():
    cu_seqlens = jnp.array(CU_SEQLENS)
    call("unpack", cu_seqlens=cu_seqlens)
    for changes in ({"x": X[:11]}, {"max_length": 6}, {"lengths": [6, 7]}):
        with pytest.raises(ValueError, match="cu_seqlens"):
            call("unpack", cu_seqlens=cu_seqlens, **changes)


def test_concrete_offsets_are_refused_beside_traced_lengths():
    with pytest.raises(ValueError, match="never decrease"):
        jax.jit(lambda n: call("unpack", cu_seqlens=[0, 12, 8], lengths=n))(np.int32([1, 0]))


def call_checkified(ops, operation, indices, options):
    def function(indices):
        return call(operation, ops, **indices, **options)

    checked = jax.jit(checkify.checkify(function, errors=checkify.index_checks))
    error, result = checked({name: np.int32(values) for name, values in indices.items()})
    return error.get(), result


@pytest.mark.parametrize(VALUE_COLUMNS, for_each_operation(BAD_ROW_VALUES))
def test_bad_traced_rows_are_clipped_and_reported(ops, operation, argument, indices, options):
    report, result = call_checkified(ops, operation, indices, options)
    assert report is not None
    assert_same_bits(result, call(operation, reference, **indices, **options))


@pytest.mark.parametrize(VALUE_COLUMNS, for_each_operation(BAD_BOX_VALUES))
def test_a_broken_alignment_promise_is_reported(ops, operation, argument, indices, options):
    report, _ = call_checkified(ops, operation, indices, options)
    assert report is not None


OVERHANG = [[-3, -4], [99, 4]]
ALLOWED_VALUES = [
    ("overhang", BOXES, {"offsets": OVERHANG, "extents": [[3, 9], [-1, -1]]}, ALIGNED),
    ("overhang", "tile_copy", {"src_offsets": OVERHANG, "dst_offsets": [[14, 6], [-1, 0]]}, {}),
    ("padding", ROWS, {"cu_seqlens": [2, 14, -1], "lengths": [12, -1]}, {}),
    ("exactly_enough_tiles", "ragged_load", TOO_FEW_TILES, {"num_tiles": 4}),
    ("short_in_a_long_slot", "unpack", TOO_LONG | {"lengths": [12, 3]}, {}),
    ("truncation", "unpack pack", TOO_LONG, {"truncate": True}),
]


@pytest.mark.parametrize(("operation", "indices", "options"), for_each_operation(ALLOWED_VALUES))
def test_allowed_values_are_neither_refused_nor_reported(ops, operation, indices, options):
    expected = call(operation, reference, **indices, **options)
    assert_same_bits(call(operation, ops, **indices, **options), expected)
    report, result = call_checkified(ops, operation, indices, options)
    assert report is None
    assert_same_bits(result, expected)


def test_a_long_list_is_shortened_in_its_error():
    with pytest.raises(TypeError, match="offsets is") as error:
        jt.tile_load(X, [[0.5]] * 10_000, (4,))
    assert len(str(error.value)) < 200


def test_data_that_is_no_array_of_values_is_refused():
    def load(x):
        return jt.tile_load({"leaf": x}, [0], (1,))

    with pytest.raises(TypeError, match=r"a Ref.*\[\.\.\.\]"):
        jax.jit(load)(jax.new_ref(X))
    with pytest.raises(TypeError, match=r"x\['leaf'\] has dtype float0"):
        load(np.zeros(4, jax.dtypes.float0))
