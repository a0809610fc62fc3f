"""How calls are traced, lowered, exported and cached, and JAX's stricter modes."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from calls import CALLS, CU_SEQLENS, ONE_PASS, OVERLAPPING, assert_equal, each_call, with_gradient
from differential import package
from hlo import kernel_calls, work
from jax import export
from jax.experimental import checkify
from subprocesses import run_script

import jax_tiles as jt
from jax_tiles import _kernels, _lowering

HANDLERS = ("box_gather", "box_scatter", "box_plan", "row_gather", "row_scatter", "row_plan")
ALLOW_KERNELS = [export.DisabledSafetyCheck.custom_call(f"jax_tiles_{name}") for name in HANDLERS]


def lower_for(platform, implementation):
    load = jax.jit(CALLS["load"].of_data(package(implementation)))
    return load.trace(*CALLS["load"].data()).lower(lowering_platforms=(platform,)).as_text()


@each_call(*ONE_PASS)
def test_a_small_call_is_one_kernel_and_has_no_effect(call):
    donated = (0,) if len(call.shapes) == 2 else ()
    function = jax.jit(call.bound(package(None)), donate_argnums=donated)
    traced = function.trace(*call.data(), *call.indices)
    assert not traced.jaxpr.effects
    assert work(traced.lower().compile()) == ["custom-call"]


@pytest.mark.parametrize(
    ("name", "operation", "handler"),
    [
        ("load", "tile_load", "box_gather"),
        ("store", "tile_store", "box_scatter"),
        ("add_edge", "tile_add", "box_scatter"),
        ("copy", "tile_copy", "box_scatter"),
        ("ragged_load", "ragged_load", "row_gather"),
        ("ragged_store", "ragged_store", "row_scatter"),
        ("unpack", "unpack", "row_gather"),
        ("pack", "pack", "row_scatter"),
    ],
)
def test_a_profile_names_the_operation_and_its_handler(name, operation, handler, tmp_path):
    function = jax.jit(CALLS[name].of_data(package(None)))
    data = jax.device_put(CALLS[name].data(), jax.devices("cpu")[0])
    compiled = function.lower(*data).compile()
    assert f'/jit({operation})/jax_tiles_{handler}"' in compiled.as_text()

    with jax.profiler.trace(tmp_path):
        compiled(*data).block_until_ready()
    (trace,) = tmp_path.glob("plugins/profile/*/*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(trace)).planes
    events = [event.name for plane in planes for line in plane.lines for event in line.events]
    assert any(event.startswith(f"jax_tiles_{handler}") for event in events)


@each_call("load_wrap", "copy", "ragged_store")
def test_with_jit_disabled(call):
    with jax.disable_jit():
        actual = call.of_data(package(None))(*call.data())
    assert_equal(actual, call.expected(*call.data()))


@pytest.mark.parametrize("x64", [False, True])
@each_call()
def test_strict_promotion_and_tracer_checks(ops, call, x64):
    data = call.data(dtype=jnp.bfloat16)
    indices = [
        np.stack([values] * 2).astype(np.int64 if x64 else np.int8) for values in call.indices
    ]
    in_axes = (None,) * len(data) + (0,) * len(indices)
    function = jax.jit(with_gradient(jax.vmap(call.bound(ops), in_axes), len(data)))
    with (
        jax.enable_x64(x64),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
        jax.checking_leaks(),
        jax.enable_checks(),
    ):
        _, gradients = function.lower(*data, *indices).out_info
    assert [(g.shape, g.dtype) for g in gradients] == [(a.shape, a.dtype) for a in data]


@pytest.mark.parametrize("make_fill", [float, jnp.float32])
def test_eager_calls_make_no_implicit_transfer(make_fill):
    x, cu_seqlens = jax.device_put((np.float32([1, 2, 3]), np.int32([0, 1, 3])))
    fill_value = make_fill(-1)
    with jax.transfer_guard("disallow"):
        padded = jt.unpack(x, cu_seqlens, 2, fill_value=fill_value)
    assert padded.tolist() == [[1, -1], [2, 3]]


def test_a_list_of_device_scalars_is_read_explicitly():
    x, offsets = jnp.arange(4), [jnp.int32(1)]
    with jax.transfer_guard_device_to_host("disallow"):
        tile = jt.tile_load(x, offsets, (2,))
    assert tile.tolist() == [1, 2]


def test_weak_types_survive_as_in_indexing():
    weak, strong = jnp.full(4, 1.0), jnp.ones(2, jnp.float32)
    assert jax.eval_shape(lambda x: jt.tile_load(x, [0], (2,)), weak).weak_type
    assert not jax.eval_shape(lambda x: jt.tile_store(x, strong, [0]), weak).weak_type


OVER_A_BATCH = {
    "vmap": jax.vmap,
    "jit": lambda function: jax.vmap(jax.jit(function)),
    "remat": lambda function: jax.vmap(jax.checkpoint(function)),
    "scan": lambda function: lambda indices: jax.lax.map(function, indices),
}


@pytest.mark.parametrize("over_batch", OVER_A_BATCH.values(), ids=OVER_A_BATCH)
@pytest.mark.parametrize(
    "operation",
    [
        lambda x, indices: jt.unpack(x, indices, 4),
        lambda x, indices: jt.tile_store(x, x[None], indices[1:, None], aligned=True),
    ],
    ids=["rows", "aligned"],
)
def test_checkify_sees_a_breach_through_the_gradient_of(over_batch, operation):
    def loss(x, indices):
        return over_batch(lambda own: operation(x, own))(indices).sum()

    checked = jax.jit(checkify.checkify(jax.grad(loss), checkify.index_checks))
    errors = [checked(jnp.ones(4), jnp.array([[0, 0], [0, last]]))[0].get() for last in (4, 5)]
    assert [error is not None for error in errors] == [False, True]


def round_trips(ops, image, offsets, x, cu_seqlens):
    tiles = ops.tile_load(image, offsets, (3, 2), mode="wrap")
    rows = ops.ragged_load(x, cu_seqlens, 3)
    padded = ops.unpack(x, cu_seqlens, x.shape[0])
    return (
        ops.tile_store(image, tiles, offsets),
        ops.tile_add(jax.ShapeDtypeStruct(image.shape, image.dtype), tiles, offsets),
        ops.ragged_store(-x, rows, cu_seqlens),
        ops.pack(padded, cu_seqlens, x.shape[0]),
    )


def export_round_trips(ops, platforms=None):
    arguments = (*CALLS["load"].data(), OVERLAPPING, *CALLS["unpack"].data(), CU_SEQLENS)
    specs = export.symbolic_args_specs(arguments, ["h, w, c", "n, 2", "t, c", "s + 1"])
    function = jax.jit(lambda *arguments: round_trips(ops, *arguments))
    return export.export(function, platforms=platforms, disabled_checks=ALLOW_KERNELS)(*specs)


def test_export_with_symbolic_shapes(ops):
    exported = export_round_trips(ops)
    (image,), (x,) = CALLS["load"].data(), CALLS["unpack"].data()
    smaller = (image[:5, :7], OVERLAPPING[:2], x[:11], CU_SEQLENS[:3])
    for values in ((image, OVERLAPPING, x, CU_SEQLENS), smaller):
        assert_equal(exported.call(*values), round_trips(reference, *values))


def test_export_for_cuda_with_symbolic_shapes_plans_for_any_size(monkeypatch):
    monkeypatch.setattr(_kernels, "cuda_problem", lambda: None)
    module = export_round_trips(package("ffi"), ["cuda"]).mlir_module()
    assert [name for name in HANDLERS if f"@jax_tiles_{name}" in module] == list(HANDLERS)


def test_export_for_several_platforms_picks_a_form_for_each():
    call = CALLS["store"]
    function = jax.jit(call.of_data(package(None)))
    exported = export.export(function, platforms=["cpu", "tpu"], disabled_checks=ALLOW_KERNELS)
    data = jax.device_put(call.data(), jax.devices("cpu")[0])
    module = exported(*data)
    assert "jax_tiles_box_scatter" in module.mlir_module()
    assert "stablehlo.scatter" in module.mlir_module()
    assert_equal(module.call(*data), call.expected(*call.data()))


def test_the_persistent_cache_serves_a_second_process(tmp_path):
    script = f"""
        import jax, numpy as np, jax_tiles as jt
        jax.config.update("jax_compilation_cache_dir", {str(tmp_path)!r})
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        events = []
        jax.monitoring.register_event_listener(lambda event, **details: events.append(event))
        tiles = jt.tile_load(np.float32([1, 2, 3]), [2], (2,), fill_value=7)
        print(tiles.tolist(), events.count("/jax/compilation_cache/cache_hits"))
    """
    assert [run_script(script), run_script(script)] == ["[3.0, 7.0] 0", "[3.0, 7.0] 1"]


def test_other_platforms_get_the_xla_form():
    assert "jax_tiles_" not in lower_for("tpu", None)
    with pytest.raises(ValueError, match="only on CPUs and NVIDIA GPUs"):
        lower_for("tpu", "ffi")


def test_unusable_cuda_kernels_warn_once_with_the_cause(monkeypatch):
    monkeypatch.setattr(_kernels, "cuda_problem", lambda: "the driver is too old")
    _lowering._warn_once.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        lower_for("cuda", "xla")
        assert not caught
        assert "jax_tiles_" not in lower_for("cuda", None) + lower_for("cuda", None)
    assert ["the driver is too old" in str(warning.message) for warning in caught] == [True]
    with pytest.raises(ValueError, match="the driver is too old"):
        lower_for("cuda", "ffi")


def test_unused_calls_are_dropped():
    def program(x):
        jt.tile_load(x, [0], (2,))
        return x + 1

    assert not kernel_calls(jax.jit(program).lower(jnp.ones(4)).compile())
