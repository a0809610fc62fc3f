"""Stores update a donated or dead `dst` without copying it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from hlo import scratch_bytes
from inputs import noise
from jax import lax
from overlaps import OVERLAPPING_UPDATES, SHAPE
from reference import assert_same_bits

import jax_tiles as jt


def _boxes(i):
    return jnp.stack([i, i + 40])[:, None]


def _sequences(i):
    return jnp.stack([i, i + 3, i + 9])


def _reload(ops, x, i):
    return ops.tile_load(x, _boxes(i + 1), (4,))


UPDATES = {
    "store": lambda ops, x, i: ops.tile_store(x, _reload(ops, x, i), _boxes(i)),
    "add": lambda ops, x, i: ops.tile_add(x, _reload(ops, x, i), _boxes(i)),
    "copy": lambda ops, x, i: ops.tile_copy(x, x[:8] + 1, _boxes(i), [0], (4,)),
    "copy_within": lambda ops, x, i: ops.tile_copy(x, x, _boxes(i), _boxes(i + 1), (4,)),
    "ragged_store": lambda ops, x, i: ops.ragged_store(
        x, ops.ragged_load(x, _sequences(i + 1), 4, num_tiles=4), _sequences(i)
    ),
}

LOOPS = {
    "once": lambda step, x, n: step(x, n),
    "scan": lambda step, x, n: lax.scan(lambda x, i: (step(x, i), None), x, n + jnp.arange(1000))[
        0
    ],
    "fori_loop": lambda step, x, n: lax.fori_loop(0, n, lambda i, x: step(x, i), x),
    "while_loop": lambda step, x, n: lax.while_loop(
        lambda state: state[1] < n, lambda state: (step(*state), state[1] + 1), (x, 0)
    )[0],
}


def assert_in_place(function, dst, *others):
    compiled = jax.jit(function, donate_argnums=0).lower(dst, *others).compile()
    size = dst.size * dst.dtype.itemsize
    assert compiled.memory_analysis().alias_size_in_bytes == size
    assert scratch_bytes(compiled) < size // 8


@pytest.mark.parametrize("update", UPDATES.values(), ids=UPDATES)
def test_every_update_of_a_carry(ops, update):
    def program(x, n):
        return LOOPS["scan"](lambda x, i: update(ops, x, i), x, n)

    assert_in_place(program, jax.ShapeDtypeStruct(SHAPE, jnp.float32), np.int32(3))


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jax.random.key_dtype()], ids=["bfloat16", "key"])
def test_every_kind_of_loop(loop, dtype):
    def step(x, i):
        return UPDATES["ragged_store"](jt, UPDATES["store"](jt, x, i), i)

    dst = jax.ShapeDtypeStruct(SHAPE, dtype)
    assert_in_place(lambda x, n: loop(step, x, n), dst, np.int32(3))


def test_a_carry_of_a_gibibyte():
    def program(x, n):
        return LOOPS["scan"](lambda x, i: UPDATES["store"](jt, x, i), x, n)

    assert_in_place(program, jax.ShapeDtypeStruct((2**20, 256), jnp.float32), np.int32(3))


@pytest.mark.parametrize("name", ["store", "ragged_store"])
def test_under_vmap(name):
    mapped = jax.vmap(lambda x, i: UPDATES[name](jt, x, i))
    assert_in_place(mapped, jax.ShapeDtypeStruct((2, *SHAPE), jnp.float32), np.int32([3, 5]))


def test_a_dst_that_is_still_needed_is_left_alone(ops):
    x = jnp.zeros(4)
    eager = ops.tile_store(x, jnp.ones(2), [1])
    old, new = jax.jit(lambda x: (x, ops.tile_store(x, jnp.ones(2), [1])))(x)
    assert x.tolist() == old.tolist() == [0, 0, 0, 0]
    assert eager.tolist() == new.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("update", OVERLAPPING_UPDATES.values(), ids=OVERLAPPING_UPDATES)
def test_a_call_may_read_the_buffer_that_it_writes(ops, update):
    x, at = noise(np.random.default_rng(0), SHAPE, np.uint32), np.int32([100])
    result = jax.jit(lambda x, at: update(ops, x, at), donate_argnums=0)(jnp.array(x), at)
    assert_same_bits(result, update(reference, x, at))
