"""Four virtual CPU devices: `shard_map`, Explicit meshes and Auto meshes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from calls import (
    CALLS,
    CU_SEQLENS,
    assert_equal,
    each_call,
    expected_with_gradient,
    head_axis,
    with_gradient,
)
from differential import package
from hlo import collectives, kernel_calls
from jax.experimental import checkify
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jax_tiles as jt

EXPLICIT, AUTO = AxisType.Explicit, AxisType.Auto
each_axis_type = pytest.mark.parametrize("axis_type", [EXPLICIT, AUTO], ids=["explicit", "auto"])


def make_mesh(*axis_types):
    shape = (4,) if len(axis_types) == 1 else (2, 2)
    return jax.make_mesh(shape, ("x", "y")[: len(shape)], axis_types, devices=jax.devices("cpu"))


def on_axis(axis):
    return P(*[None] * axis, "x")


def by_head(call):
    return [on_axis(head_axis(shape)) for shape in call.shapes] + [P()] * len(call.indices)


def run(function, mesh, arguments, specs):
    """The result and the compiled program."""
    placed = jax.device_put(list(arguments), [NamedSharding(mesh, spec) for spec in specs])
    with jax.set_mesh(mesh):
        compiled = jax.jit(function).lower(*placed).compile()
        return compiled(*placed), compiled


def check_with_gradient(call, function, mesh, specs):
    data = call.data()
    both = with_gradient(function, len(data))
    actual, compiled = run(both, mesh, (*data, *call.indices), specs)
    assert_equal(actual, expected_with_gradient(call, data))
    return compiled


@each_axis_type
@each_call()
def test_sharded_heads_need_no_collective(call, axis_type):
    function = call.bound(package(None))
    compiled = check_with_gradient(call, function, make_mesh(axis_type), by_head(call))
    assert not collectives(compiled)
    assert bool(kernel_calls(compiled)) == (axis_type == EXPLICIT)


@each_call("store", "ragged_store")
def test_the_xla_form_on_explicit_axes(call):
    function = call.bound(package("xla"))
    assert not collectives(check_with_gradient(call, function, make_mesh(EXPLICIT), by_head(call)))


@each_axis_type
@each_call()
def test_any_other_sharding_is_still_right(call, axis_type):
    specs = [P("x", "y") if shape[1] % 2 == 0 else P("x", None, "y") for shape in call.shapes]
    specs += [P("y") if len(indices) % 2 == 0 else P() for indices in call.indices]
    mesh = make_mesh(axis_type, axis_type)
    check_with_gradient(call, call.bound(package(None)), mesh, specs)


@each_call("load", "store", "ragged_store")
def test_a_mesh_with_both_kinds_of_axis(call):
    specs = [P("y", *spec[1:]) if spec else spec for spec in by_head(call)]
    check_with_gradient(call, call.bound(package(None)), make_mesh(EXPLICIT, AUTO), specs)


@each_axis_type
@pytest.mark.parametrize("mapped", ["data", "indices", "both"])
@each_call("load", "store", "copy", "ragged_store", "unpack")
def test_a_sharded_vmap_axis_needs_no_collective(call, mapped, axis_type):
    data_axis, index_axis = {"data": (0, None), "indices": (None, 0), "both": (0, 0)}[mapped]
    in_axes = (data_axis,) * len(call.shapes) + (index_axis,) * len(call.indices)
    arguments = [
        values if axis is None else np.stack([np.maximum(values - i, 0) for i in range(4)])
        for values, axis in zip((*call.data(), *call.indices), in_axes, strict=True)
    ]
    specs = [P() if axis is None else P("x") for axis in in_axes]
    function = jax.vmap(call.bound(package(None)), in_axes)
    actual, compiled = run(function, make_mesh(axis_type), arguments, specs)
    assert_equal(actual, reference.vmap(call.bound(reference), in_axes)(*arguments))
    assert not collectives(compiled)

    both = with_gradient(function, len(call.shapes))
    gradients = run(both, make_mesh(axis_type), arguments, specs)[0]
    assert_equal(gradients, jax.jit(both)(*arguments))


@each_axis_type
def test_a_sharded_tile_batch_loads_without_a_collective(axis_type):
    call, mesh, specs = CALLS["load"], make_mesh(axis_type), [P(), P("x"), P("x")]
    function = call.bound(package(None))
    tiles, compiled = run(function, mesh, (*call.data(), *call.indices), specs)
    assert tiles.sharding.is_equivalent_to(NamedSharding(mesh, P("x")), tiles.ndim)
    assert not collectives(compiled)
    assert collectives(check_with_gradient(call, function, mesh, specs)) == {"all-reduce"}


@each_call("load", "ragged_store")
def test_data_marked_as_reduced(call):
    def function(*arguments):
        first = jax.reshard(arguments[0], P(reduced={"x"}))
        return call.function(package(None), first, *arguments[1:])

    specs = [P()] * (len(call.shapes) + len(call.indices))
    check_with_gradient(call, function, make_mesh(EXPLICIT), specs)


def test_narrow_sums_of_sharded_tiles_are_rounded_once():
    def add(tiles, offsets):
        return jt.tile_add(jax.ShapeDtypeStruct((1,), tiles.dtype), tiles, offsets)

    tiles = np.array([256, 1, -256, 0, 0, 0, 0, 0], jnp.bfloat16)[:, None]
    total, _ = run(add, make_mesh(EXPLICIT), (tiles, np.zeros((8, 1), np.int32)), [P("x")] * 2)
    assert total.tolist() == [1]


@each_call()
def test_shard_map_over_heads(ops, call):
    result_spec = on_axis(call.expected(*call.data()).ndim - 1)
    function = jax.shard_map(call.bound(ops), in_specs=tuple(by_head(call)), out_specs=result_spec)
    assert not collectives(check_with_gradient(call, function, make_mesh(AUTO), by_head(call)))


@pytest.mark.parametrize("check_vma", [True, False])
@each_call("load", "store", "copy", "ragged_store", "pack")
def test_shard_map_sums_the_gradient_of_replicated_data(call, check_vma):
    """Each device has indices of its own, so the results vary although the data does not."""
    data, count = call.data(), len(call.shapes)
    indices = [np.stack([np.maximum(values - i, 0) for i in range(4)]) for values in call.indices]
    specs = (P(),) * count + (P("x"),) * len(indices)

    @functools.partial(jax.shard_map, in_specs=specs, out_specs=P("x"), check_vma=check_vma)
    def function(*arguments):
        own = [values[0] for values in arguments[count:]]
        return call.function(package("ffi"), *arguments[:count], *own)[None]

    mesh = make_mesh(EXPLICIT)
    actual, _ = run(with_gradient(function, count), mesh, (*data, *indices), specs)
    on_one_device = jax.vmap(call.bound(package("ffi")), (None,) * count + (0,) * len(indices))
    assert_equal(actual, jax.jit(with_gradient(on_one_device, count))(*data, *indices))


@pytest.mark.parametrize("other_axis", [EXPLICIT, AUTO], ids=["explicit", "auto"])
def test_shard_map_over_part_of_a_mesh(other_axis):
    call = CALLS["store"]
    specs = by_head(call)
    function = jax.shard_map(
        call.bound(package(None)), in_specs=tuple(specs), out_specs=specs[0], axis_names={"x"}
    )
    compiled = check_with_gradient(call, function, make_mesh(AUTO, other_axis), specs)
    assert bool(kernel_calls(compiled)) == (other_axis == EXPLICIT)


@each_axis_type
@each_call("load", "store", "ragged_store_new")
def test_eager_calls_without_a_current_mesh(call, axis_type):
    data, mesh = call.data(), make_mesh(axis_type)
    shardings = tuple(NamedSharding(mesh, spec) for spec in by_head(call)[: len(data)])
    both = with_gradient(call.of_data(package(None)), len(data))
    assert_equal(both(*jax.device_put(data, shardings)), expected_with_gradient(call, data))


@each_axis_type
def test_a_new_array_takes_the_sharding_of_its_struct(axis_type):
    mesh = make_mesh(axis_type)
    new = jax.ShapeDtypeStruct((8,), jnp.float32, sharding=NamedSharding(mesh, P("x")))
    result, _ = run(lambda tile: jt.tile_store(new, tile, [1]), mesh, [np.float32([1, 2])], [P()])
    assert result.sharding.is_equivalent_to(new.sharding, 1)
    assert result.tolist() == [0, 1, 2, 0, 0, 0, 0, 0]


def test_a_sharded_store_is_in_place():
    call, mesh = CALLS["store"], make_mesh(EXPLICIT)
    heads = NamedSharding(mesh, on_axis(2))
    dst = jax.ShapeDtypeStruct((1024, 1024, 4), jnp.float32, sharding=heads)
    store = jax.jit(call.of_data(package(None)), donate_argnums=0)
    memory = store.lower(dst, call.data()[1]).compile().memory_analysis()
    assert memory.alias_size_in_bytes == 4 * 2**20 > 100 * memory.temp_size_in_bytes


def test_aligned_rows_may_be_split_into_unaligned_shares():
    x = np.arange(32, dtype=np.float32).reshape(8, 4)
    load = functools.partial(jt.tile_load, offsets=[[3]], shape=(1,), aligned=True)
    tiles, _ = run(load, make_mesh(EXPLICIT), [x], [on_axis(1)])
    assert_equal(tiles, x[None, 3:4])


@each_axis_type
def test_keys_and_tables_on_a_mesh(axis_type):
    def program(words, cu_seqlens):
        keys = jax.vmap(lambda keys, cu: jt.unpack(keys, cu, 6))(
            jax.random.wrap_key_data(words), cu_seqlens
        )
        table = jax.vmap(lambda cu: tuple(jt.tile_table(cu, 3, 16)))(cu_seqlens)
        return jax.random.key_data(keys), table

    words = np.arange(128, dtype=np.uint32).reshape(4, 16, 2)
    cu_seqlens = np.stack([np.maximum(CU_SEQLENS - i, 0) for i in range(4)])
    actual, compiled = run(program, make_mesh(axis_type), (words, cu_seqlens), [P("x")] * 2)
    expected = reference.vmap(
        lambda words, cu: (reference.unpack(words, cu, 6), reference.tile_table(cu, 3, 16)), (0, 0)
    )
    assert_equal(actual, expected(words, cu_seqlens))
    assert not collectives(compiled)


@each_axis_type
def test_sharded_offsets_of_sequences_are_checked_and_gathered(axis_type):
    x, cu_seqlens = np.arange(8, dtype=np.float32), np.int32([0, 5, 3, 8])
    unpack = checkify.checkify(lambda x, cu: jt.unpack(x, cu, 5), checkify.index_checks)
    (error, padded), _ = run(unpack, make_mesh(axis_type), (x, cu_seqlens), [P(), P("x")])
    assert error.get() is not None
    assert_equal(padded, reference.unpack(x, cu_seqlens, 5))


def test_the_kernels_refuse_auto_axes_and_say_what_to_do():
    call = CALLS["load"]
    with pytest.raises(ValueError, match=r"Auto mesh axes.*shard_map"):
        run(call.of_data(package("ffi")), make_mesh(AUTO), call.data(), [on_axis(2)])
