"""Forward, reverse and higher derivatives, against the reference's Jacobian."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from calls import CALLS, OVERLAPPING, assert_equal, each_call, expected_with_gradient
from differential import package
from hlo import kernel_calls, work
from inputs import small_integers

import jax_tiles as jt


@each_call()
def test_first_and_second_derivatives(ops, call):
    function = call.of_data(ops)
    every = tuple(range(len(call.shapes)))
    gradient = jax.grad(lambda *data: (function(*data) ** 2).sum() / 2, every)

    @jax.jit
    def derivatives(data, tangents):
        result, tangent = jax.jvp(function, data, tangents)
        return {
            "jvp": tangent,
            "grad": gradient(*data),
            "linear_transpose": jax.linear_transpose(function, *data)(result),
            "forward over reverse": jax.jvp(gradient, data, tangents)[1],
            "reverse over reverse": jax.vjp(gradient, *data)[1](tangents),
        }

    data, tangents = call.data(0), call.data(1)
    _, first = expected_with_gradient(call, data)
    tangent, second = expected_with_gradient(call, tangents)
    expected = {
        "jvp": tangent,
        "grad": first,
        "linear_transpose": first,
        "forward over reverse": second,
        "reverse over reverse": second,
    }
    assert_equal(derivatives(data, tangents), expected)


@each_call("store", "add_edge", "copy", "ragged_store")
def test_derivatives_by_one_argument_alone(ops, call):
    function = call.of_data(ops)

    @jax.jit
    def derivatives(dst, source):
        parts = [(lambda dst: function(dst, source), dst), (lambda s: function(dst, s), source)]
        result = function(dst, source)
        tangents = [jax.jvp(part, (value,), (value,))[1] for part, value in parts]
        return tangents, tuple(jax.vjp(part, value)[1](result)[0] for part, value in parts)

    dst, source = call.data()
    tangents = [call.expected(dst, 0 * source), call.expected(0 * dst, source)]
    expected = tangents, call.pulled_back(call.expected(dst, source))
    assert_equal(derivatives(dst, source), expected)


@each_call("load_wrap", "store", "ragged_store")
def test_complex_transposes_do_not_conjugate(ops, call):
    data = call.data(dtype=np.complex64)
    cotangent = small_integers(np.random.default_rng(2), call.expected(*data).shape, np.complex64)
    transposed = jax.jit(jax.linear_transpose(call.of_data(ops), *data))
    assert_equal(transposed(cotangent), call.pulled_back(cotangent))


@each_call("store", "unpack")
def test_gradient_through_remat_and_scan(call):
    function = jax.checkpoint(call.of_data(package(None)))

    def loss(*data):
        def step(total, weight):
            return total + weight * (function(*data) ** 2).sum(), None

        return jax.lax.scan(step, 0.0, jnp.array([0.25, 0.25]))[0]

    data = call.data()
    gradient = jax.jit(jax.grad(loss, range(len(data))))(*data)
    assert_equal(gradient, expected_with_gradient(call, data)[1])


def test_integer_leaves_and_tables_have_no_derivative():
    def loss(tree, cu_seqlens):
        tiles = jt.ragged_load(tree, cu_seqlens, 2)
        rows = jt.tile_table(cu_seqlens, 2, 4).rows
        return (tiles["value"] * tiles["weight"] * rows[:, None]).sum()

    tree = {"value": jnp.ones(4), "weight": jnp.arange(1, 5)}
    gradient, by_offsets = jax.jit(jax.grad(loss, (0, 1), allow_int=True))(tree, jnp.array([0, 3]))
    assert gradient["value"].tolist() == [2, 4, 3, 0]
    assert gradient["weight"].dtype == by_offsets.dtype == jax.dtypes.float0


@pytest.mark.parametrize(
    ("name", "kernel"), [("load", "box_scatter"), ("ragged_load", "row_scatter")]
)
def test_the_gradient_of_a_load_is_one_kernel_and_no_zeroing(name, kernel):
    call = CALLS[name]
    (x,) = call.data()

    def gradient(cotangent, *indices):
        load = call.bound(package(None))
        return jax.vjp(lambda x: load(x, *indices), x)[1](cotangent)

    compiled = jax.jit(gradient).lower(call.expected(x), *call.indices).compile()
    assert kernel_calls(compiled) == [kernel]
    assert work(compiled) == ["custom-call"]


@pytest.mark.parametrize(("disjoint", "ordered"), [(False, True), (True, False)])
def test_only_overlapping_stores_order_their_gradient(disjoint, ordered):
    def loss(dst, tiles):
        return jt.tile_store(dst, tiles, OVERLAPPING, disjoint=disjoint).sum()

    jaxpr = jax.make_jaxpr(jax.grad(loss, 1))(*CALLS["store"].data())
    assert f"winners={ordered}" in str(jaxpr)


@each_call()
def test_integer_data_can_be_transposed(ops, call):
    data = call.data(dtype=np.int16)
    result = call.expected(*data)
    transposed = jax.linear_transpose(call.of_data(ops), *data)(result)
    assert_equal(transposed, call.pulled_back(result))
