"""What a `jax.profiler` trace shows: names that say what ran, and the expected launches."""

import re

import _jax_tiles
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from path_calls import PATH_CALLS

import jax_tiles as jt
from benchmarks.build import build
from benchmarks.case import OURS
from benchmarks.compiled import argument_types, jit_form
from benchmarks.timing import repeatable
from benchmarks.trace import trace_calls
from benchmarks.workloads import select
from jax_tiles import _describe

X, TILES = np.ones((8, 4), np.float32), np.ones((2, 4, 4), np.float32)
OFFSETS, CU_SEQLENS = np.int32([[0], [4]]), np.int32([0, 4, 8])

# The arrays, the static arguments and the handlers of each operation.
OPERATIONS = {
    "tile_load": ((X, OFFSETS), [(4,)], {"box_gather"}),
    "tile_store": ((X, TILES, OFFSETS), [], {"box_scatter"}),
    "tile_add": ((X, TILES, OFFSETS), [], {"box_scatter"}),
    "tile_copy": ((X, X + 1, OFFSETS, OFFSETS), [(4,)], {"box_scatter"}),
    "ragged_load": ((X, CU_SEQLENS), [4], {"row_gather"}),
    "ragged_store": ((X, TILES, CU_SEQLENS), [], {"row_scatter"}),
    "unpack": ((X, CU_SEQLENS), [4], {"row_gather"}),
    "pack": ((TILES, CU_SEQLENS), [8], {"row_scatter"}),
    "tile_table": ((CU_SEQLENS,), [4, 8], {"row_plan", "row_list_tiles"}),
}

# The kernels that `explain` does not list, and the stages that it lists under one name.
HELPERS = {"box_add_piles", "box_add_slices", "box_zero_uncovered"}
STAGES = {
    "box_plan_short": "box_plan",
    "box_plan_slices": "box_plan",
    "box_plan_groups": "box_plan",
    "row_plan_largest": "row_plan",
    "row_plan_number_tiles": "row_plan",
}

SMALL_WORKLOADS = ("small_kda_store", "small_unpack", "small_load", "small_kv_decode", "small_add")


def call_of(operation):
    arrays, static, _ = OPERATIONS[operation]
    return lambda *arrays: getattr(jt, operation)(*arrays, *static), arrays


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_cpu_trace_names_the_operation_and_its_handlers(operation, tmp_path):
    if jax.default_backend() != "cpu":
        pytest.skip("a GPU's trace shows kernels, which have their own tests")
    function, arrays = call_of(operation)
    jax.block_until_ready(function(*arrays))
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with jax.profiler.trace(tmp_path, profiler_options=options):
        jax.block_until_ready(function(*arrays))

    (path,) = tmp_path.glob("plugins/profile/*/*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(path)).planes
    names = {event.name for plane in planes for line in plane.lines for event in line.events}
    assert f"PjitFunction({operation})" in names
    handlers = {match[1] for name in names if (match := re.match(r"jax_tiles_([a-z_]+)", name))}
    assert handlers == OPERATIONS[operation][2], names


@pytest.mark.parametrize("operation", OPERATIONS)
def test_inside_a_larger_program_each_call_is_labelled_with_its_operation(operation):
    """Profile viewers show this label beside each event, on any device."""
    function, arrays = call_of(operation)
    text = jax.jit(function).lower(*arrays).compile().as_text()
    labels = re.findall(r'custom_call_target="jax_tiles_.*op_name="[^/]*/([^"]*)"', text)
    handlers = OPERATIONS[operation][2]
    assert set(labels) == {f"jit({operation})/jax_tiles_{handler}" for handler in handlers}


def kernel_name(event_name):
    """The name of one of the package's kernels, or else that of the event, unchanged."""
    if plain := re.match(r"(?:void )?jax_tiles::gpu::(\w+)", event_name):
        return plain[1]
    if mangled := re.search(r"_ZN9jax_tiles3gpu(\d+)(\w+)", event_name):
        return mangled[2][: int(mangled[1])]
    return event_name


@pytest.mark.parametrize(
    ("event_name", "kernel"),
    [
        ("jax_tiles::gpu::row_store_warp(jax_tiles::PackedRows)", "row_store_warp"),
        ("void jax_tiles::gpu::box_copy<2, 4, false>(jax_tiles::gpu::Launch<2>)", "box_copy"),
        ("_ZN9jax_tiles3gpu8box_copyILi2ELi4ELb0EEEvv", "box_copy"),
        ("void other(jax_tiles::gpu::Job)", "void other(jax_tiles::gpu::Job)"),
    ],
)
def test_kernel_names_are_read_mangled_or_not(event_name, kernel):
    assert kernel_name(event_name) == kernel


def path_runner(call):
    return repeatable(call.compile(), list(jax.device_put(call.arguments())), call.donates)


def workload_runner(workload):
    case = build(workload)
    compiled = jit_form(case, case.form(OURS)).lower(*argument_types(case)).compile()
    arguments = [
        jax.device_put(each) if isinstance(each, np.ndarray) else jnp.zeros(each.shape, each.dtype)
        for each in case.arguments
    ]
    return repeatable(compiled, arguments, case.donates)


@pytest.fixture(scope="module")
def launches():
    """What the GPU ran for each path call and small workload, all from one trace."""
    runners = {name: path_runner(call) for name, call in PATH_CALLS.items()}
    runners |= {workload.name: workload_runner(workload) for workload in select(SMALL_WORKLOADS)}
    jax.block_until_ready([run() for run in runners.values()])
    traced = trace_calls(list(runners.values()))
    return {
        name: [kernel_name(event.name) for event in events]
        for name, events in zip(runners, traced, strict=True)
    }


@pytest.mark.gpu
@pytest.mark.parametrize("name", PATH_CALLS)
def test_the_kernels_that_run_are_those_that_explain_names(launches, name):
    call = PATH_CALLS[name]
    (entry,) = jt.explain(call.bound(), *call.arguments())
    (transfer,) = entry.transfers
    named = set(re.findall(r"\((\w+)\)", transfer.path))
    kernels = [kernel for kernel in launches[name] if "memset" not in kernel.lower()]
    assert {STAGES.get(kernel, kernel) for kernel in kernels} - HELPERS == named, launches[name]
    assert any(kernel.endswith("_plan") for kernel in named) == name.startswith("planned")


@pytest.mark.gpu
def test_the_path_calls_reach_every_kernel(launches):
    expected = {*_describe._KERNELS, *HELPERS} - (
        set() if _jax_tiles.has_tma() else {"row_store_warp"}
    )
    expected |= {stage for stage, plan in STAGES.items() if plan == "box_plan"}
    assert expected <= {kernel for name in PATH_CALLS for kernel in launches[name]}


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["kda_store", "kda_store_to_new", "planned_kda_store"])
def test_the_store_warp_runs_a_kda_store_wherever_there_is_tma(launches, name):
    expected = "row_store_warp" if _jax_tiles.has_tma() else "row_copy_heads"
    assert launches[name][-1] == expected, launches[name]


@pytest.mark.gpu
@pytest.mark.parametrize("name", SMALL_WORKLOADS)
def test_a_small_workload_is_one_launch(launches, name):
    assert len(launches[name]) == 1, launches[name]
    assert launches[name][0].startswith(("box_", "row_"))
