"""Compiles for four H100s, which needs the CUDA plugin but no GPU."""

import collections
import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from calls import ONE_PASS, each_call, head_axis, with_gradient
from differential import package
from hlo import collectives, kernel_calls, scratch_bytes, work
from jax.experimental import topologies
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from overlaps import NEED_A_COPY, ROWS, SHAPE, update_of_rows_from

import jax_tiles as jt
from benchmarks.build import build
from benchmarks.workloads import parse
from jax_tiles import _kernels

H100 = """
    platform_name: "CUDA"
    device_description_str: "NVIDIA H100 80GB HBM3"
    dnn_version_info { major: 9 minor: 22 }
    gpu_device_info {
      cuda_compute_capability { major: 9 minor: 0 }
      core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
      threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
      block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
      registers_per_block_limit: 65536 registers_per_core_limit: 65536
      shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
      shared_memory_per_core: 233472 l2_cache_size: 52428800
      device_memory_size: 85049802752 memory_bandwidth: 3352320000000
    }
"""


@pytest.fixture(scope="module")
def devices():
    if not importlib.util.find_spec("jax_cuda13_plugin"):
        pytest.skip("needs jax-cuda13-plugin and jax-cuda13-pjrt")
    if not _kernels.built_with_cuda():
        pytest.skip("the package was built without CUDA")
    jax.devices()  # Loads the plugin.
    return topologies.get_topology_desc(
        "h100", "cuda", target_config=H100, topology="1x1x4"
    ).devices


@pytest.fixture(autouse=True)
def as_if_there_were_a_driver(monkeypatch):
    monkeypatch.setattr(_kernels, "cuda_problem", lambda: None)


@pytest.fixture
def compile_for_one(devices):
    def compile_(function, *arguments, donate=()):
        sharding = NamedSharding(Mesh(np.array(devices[:1]), "x"), P())
        placed = jax.tree.map(lambda a: struct(a.shape, a.dtype, sharding), arguments)
        return jax.jit(function, donate_argnums=donate).lower(*placed).compile()

    return compile_


def struct(shape, dtype=jnp.float32, sharding=None):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


@each_call(*ONE_PASS)
def test_a_small_call_is_one_launch(compile_for_one, call):
    donate = (0,) if len(call.shapes) == 2 else ()
    compiled = compile_for_one(call.bound(jt), *call.data(), *call.indices, donate=donate)
    assert work(compiled) == ["custom-call"]
    assert len(kernel_calls(compiled)) == 1


def test_the_tile_table_compiles(compile_for_one):
    compiled = compile_for_one(lambda cu: jt.tile_table(cu, 16, 4096), struct((9,), jnp.int32))
    assert kernel_calls(compiled) == ["row_plan", "row_list_tiles"]


@pytest.mark.parametrize(
    ("implementation", "dtype"),
    [("ffi", jnp.bfloat16), ("ffi", jax.random.key_dtype()), ("xla", jnp.float32)],
    ids=["ffi-bfloat16", "ffi-key", "xla-float32"],
)
def test_stores_in_a_loop_alias_their_carry(compile_for_one, implementation, dtype):
    ops = package(implementation)

    def step(x, indices):
        x = ops.tile_copy(x, x, indices[:, None], indices[::-1, None], (4,))
        return ops.ragged_store(x, ops.ragged_load(x, indices + 1, 4, num_tiles=4), indices), None

    x, indices = struct((2**16, 256), dtype), struct((1000, 3), jnp.int32)
    compiled = compile_for_one(lambda x, at: jax.lax.scan(step, x, at)[0], x, indices, donate=0)
    assert compiled.memory_analysis().alias_size_in_bytes == x.size * x.dtype.itemsize
    assert scratch_bytes(compiled) < 2**20


@pytest.mark.parametrize("op", ["store", "add"])
def test_many_sorted_complex_tiles_compile_in_every_benchmarked_form(compile_for_one, op):
    offsets = {"kind": "random", "count": 100_000, "order": "sorted"}
    shapes = {"array": [64, 64], "tile": [8, 8], "offsets": offsets}
    case = build(parse({"name": op, "op": op, "dtype": "complex64", **shapes}))
    for form in case.forms:
        assert compile_for_one(form.function, *case.arguments).out_info.shape == (64, 64)


def scratch_rows(compile_for_one, update):
    arguments = struct(SHAPE, jnp.uint8), struct((1,), jnp.int32)
    compiled = compile_for_one(lambda x, at: update(jt, x, at), *arguments, donate=0)
    return scratch_bytes(compiled) // SHAPE[1]


@pytest.mark.parametrize("update", NEED_A_COPY.values(), ids=NEED_A_COPY)
def test_no_kernel_reads_the_memory_that_it_writes(compile_for_one, update):
    assert scratch_rows(compile_for_one, update) >= ROWS


def test_a_slice_is_updated_within_its_parent(compile_for_one):
    assert scratch_rows(compile_for_one, update_of_rows_from(0)) < ROWS // 8


def test_a_pytree_of_rows_and_its_gradient_plan_once(compile_for_one):
    def attend(tree, cu_seqlens):
        tiles = jt.ragged_load(tree, cu_seqlens, 64, head_major=True)
        return jt.ragged_store(tree, tiles, cu_seqlens, head_major=True)

    tree = {"q": struct((2**16, 8, 64)), "k": struct((2**16, 8, 32)), "gate": struct((2**16, 8))}
    compiled = compile_for_one(with_gradient(attend, 1), tree, struct((5000,), jnp.int32))
    assert collections.Counter(kernel_calls(compiled))["row_plan"] == 1


def test_a_pytree_of_boxes_and_its_gradient_plan_once(compile_for_one):
    def store(dst, tiles, offsets):
        return jt.tile_store(dst, tiles, offsets, extents=[7, 8])

    dst = [struct((2048, 2048)), struct((2048, 2048, 3))]
    tiles = [struct((9000, 8, 8)), struct((9000, 8, 8, 3))]
    compiled = compile_for_one(with_gradient(store, 2), dst, tiles, struct((9000, 2), jnp.int16))
    assert collections.Counter(kernel_calls(compiled))["box_plan"] == 1


@pytest.mark.parametrize("axis_type", [AxisType.Explicit, AxisType.Auto], ids=["explicit", "auto"])
@each_call("load", "store", "ragged_store")
def test_sharded_heads_need_no_collective(devices, call, axis_type):
    mesh = Mesh(np.array(devices), "x", (axis_type,))
    data = [
        struct(shape, sharding=NamedSharding(mesh, P(*[None] * head_axis(shape), "x")))
        for shape in call.shapes
    ]
    indices = [struct(a.shape, a.dtype, NamedSharding(mesh, P())) for a in call.indices]
    compiled = jax.jit(with_gradient(call.bound(jt), len(data))).lower(*data, *indices).compile()
    assert not collectives(compiled)
    assert bool(kernel_calls(compiled)) == (axis_type == AxisType.Explicit)
