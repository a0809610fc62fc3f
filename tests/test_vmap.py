"""`vmap` on every axis, and what it costs. `test_batched_values.py` covers the kernels' paths."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from calls import ONE_PASS, assert_equal, each_call
from differential import package
from hlo import kernel_calls, scratch_bytes, work

import jax_tiles as jt

BATCH = 3
BIG = jax.ShapeDtypeStruct((1024, 1024), jnp.float32)
BIG_BYTES = 4 * 1024 * 1024
OFFSETS = jax.ShapeDtypeStruct((BATCH, 2, 2), jnp.int32)
CU_SEQLENS = jax.ShapeDtypeStruct((BATCH, 3), jnp.int32)


def batched_arguments(call, in_axes):
    items = [
        (*call.data(seed), *(np.maximum(indices - seed, 0) for indices in call.indices))
        for seed in range(BATCH)
    ]
    return [
        values[0] if axis is None else np.stack(values, axis)
        for values, axis in zip(zip(*items, strict=True), in_axes, strict=True)
    ]


@each_call()
def test_data_mapped_on_any_axis(call):
    choices = [(None, *range(len(shape) + 1)) for shape in call.shapes]
    shared = (None,) * len(call.indices)
    mappings = [axes + shared for axes in itertools.product(*choices)][1:]
    arguments = [batched_arguments(call, in_axes) for in_axes in mappings]

    def run(ops, vmap, arguments):
        pairs = zip(mappings, arguments, strict=True)
        return [vmap(call.bound(ops), in_axes)(*values) for in_axes, values in pairs]

    actual = jax.jit(lambda arguments: run(package(None), jax.vmap, arguments))(arguments)
    assert_equal(actual, run(reference, reference.vmap, arguments))


@pytest.mark.parametrize("size", [0, 1])
@each_call("load", "copy", "ragged_store")
def test_batches_of_no_item_and_of_one(ops, call, size):
    data = call.data()
    indices = [np.repeat(values[None], size, 0) for values in call.indices]
    mapped = jax.vmap(lambda *indices: call.function(ops, *data, *indices))
    assert_equal(jax.jit(mapped)(*indices), np.repeat(call.expected(*data)[None], size, 0))


@each_call("store", "copy")
def test_the_jacobian_maps_over_cotangents(ops, call):
    data = call.data()
    jacobians = jax.jit(jax.jacrev(call.of_data(ops), (0, 1)))(*data)
    result = call.expected(*data)
    products = tuple(np.tensordot(result, jacobian, result.ndim) for jacobian in jacobians)
    assert_equal(products, call.pulled_back(result))


def test_a_call_on_nothing_mapped_stays_unmapped():
    def scaled(scale):
        return scale * jt.tile_load(jnp.arange(4.0), [1], (2,)), jt.tile_table([0, 3], 2, 4).rows

    tiles, rows = jax.vmap(scaled, out_axes=(0, None))(jnp.array([1.0, 2.0]))
    assert (tiles.tolist(), rows.tolist()) == ([[1, 2], [2, 4]], [2, 1])


@each_call(*ONE_PASS)
def test_nested_vmaps_make_one_call(call):
    arguments = [
        jax.ShapeDtypeStruct((2, BATCH, *values.shape), values.dtype)
        for values in (*call.data(), *call.indices)
    ]
    compiled = jax.jit(jax.vmap(jax.vmap(call.bound(package(None))))).lower(*arguments).compile()
    assert len([name for name in kernel_calls(compiled) if not name.endswith("_plan")]) == 1
    assert "while" not in work(compiled)


def _copy_out(x, offsets):
    return jt.tile_copy(jax.ShapeDtypeStruct((8, 8), x.dtype), x, offsets // 2, offsets, (4, 4))


BOX_READS = {"load": lambda x, offsets: jt.tile_load(x, offsets, (4, 4)), "copy": _copy_out}


@pytest.mark.parametrize(
    ("read", "indices"),
    [
        *[(read, OFFSETS) for read in BOX_READS.values()],
        (lambda x, cu: jt.unpack(x, cu, 4), CU_SEQLENS),
    ],
    ids=[*BOX_READS, "unpack"],
)
def test_an_unmapped_array_is_read_without_a_copy(read, indices):
    compiled = jax.jit(jax.vmap(read, (None, 0))).lower(BIG, indices).compile()
    assert scratch_bytes(compiled) < BIG_BYTES // 4


@pytest.mark.parametrize("read", BOX_READS.values(), ids=BOX_READS)
def test_the_gradient_of_an_unmapped_array_is_built_once(read):
    gradient = jax.grad(lambda x, offsets: jax.vmap(read, (None, 0))(x, offsets).sum())
    assert scratch_bytes(jax.jit(gradient).lower(BIG, OFFSETS).compile()) < BIG_BYTES // 4


@pytest.mark.parametrize(
    "update",
    [
        lambda x: jt.tile_add(x, jt.tile_load(x, [[1], [5]], (2,)), [[0], [9]]),
        lambda x: jt.ragged_store(x, jt.ragged_load(x, [0, 3], 4, num_tiles=1), [5, 8]),
    ],
    ids=["boxes", "rows"],
)
def test_a_later_mapped_axis_is_carried_in_place(update):
    compiled = jax.jit(jax.vmap(update, 1, 1), donate_argnums=0).lower(BIG).compile()
    assert scratch_bytes(compiled) < BIG_BYTES // 4
