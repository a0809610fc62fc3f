"""Many threads, replayed command buffers, and many calls."""

import ctypes
import functools
import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from differential import package
from path_calls import PATH_CALLS
from reference import assert_same_bits, differences

THREADS = 8
SEEDS = 3
# XLA keeps the recordings for 16 sets of addresses, so this many also evicts some.
REPLAYS = 18


@functools.cache
def problem(name, seed):
    call = PATH_CALLS[name]
    return call.arguments(seed), call.expected(seed)


def test_eight_threads_call_at_once():
    problems = {name: [problem(name, seed) for seed in range(SEEDS)] for name in PATH_CALLS}
    together = threading.Barrier(THREADS, timeout=120)

    def work(thread):
        failures = []
        for name, call in PATH_CALLS.items():
            # The threads meet in one handler with different values, at its compilation too.
            together.wait()
            turns = [problems[name][(thread + turn) % SEEDS] for turn in range(SEEDS)]
            results = [call.bound()(*arguments) for arguments, _ in turns]
            found = differences(results, [expected for _, expected in turns])
            failures += [f"thread {thread}, {name}: {line}" for line in found]
        return failures

    with ThreadPoolExecutor(THREADS) as pool:
        threads = [pool.submit(work, thread) for thread in range(THREADS)]
        for thread in threads:
            thread.add_done_callback(lambda done: done.exception() and together.abort())
    errors = [thread.exception() for thread in threads if thread.exception()]
    assert errors == []
    assert [line for thread in threads for line in thread.result()] == []


def compile_as_command_buffer(call, folder):
    """XLA's default leaves short programs out of command buffers. The CPU has none."""
    if jax.default_backend() != "gpu":
        return call.compile()
    compiled = call.compile({"xla_gpu_graph_min_graph_size": 1, "xla_dump_to": str(folder)})
    dumps = sorted(folder.glob("*thunk_sequence_after_thunk_passes.txt"))
    assert dumps, f"XLA made no command buffer; it dumped {[p.name for p in folder.iterdir()]}"
    # The dump indents what is inside a command buffer.
    thunks = dumps[0].read_text()
    calls = [line for line in thunks.splitlines() if "kCustomCall" in line]
    assert calls and all(line.startswith(" ") for line in calls), f"not recorded:\n{thunks}"
    return compiled


@pytest.mark.parametrize("name", PATH_CALLS)
def test_replays_follow_new_offsets_and_new_buffers(name, tmp_path):
    compiled = compile_as_command_buffer(PATH_CALLS[name], tmp_path)
    problems = [problem(name, turn % SEEDS) for turn in range(REPLAYS)]

    # All buffers stay alive, so each run has new addresses. A recorded address, such as the one in
    # the store warp's tensor map, would spoil an earlier result.
    buffers = jax.device_put([arguments for arguments, _ in problems], may_alias=False)
    results = [compiled(*arguments) for arguments in buffers]
    assert_same_bits(results, [expected for _, expected in problems])
    del buffers, results

    # Now the allocator hands out the same addresses again, with other values at them.
    for arguments, expected in problems[: 2 * SEEDS]:
        assert_same_bits(compiled(*jax.device_put(arguments, may_alias=False)), expected)


class MallocInfo(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in ("arena", "_1", "_2", "_3", "mapped", "_5", "_6", "used", "_8", "_9")
    )


@pytest.fixture
def memory_in_use():
    """Asks the allocators. The resident size would hide a leak that fits in freed memory."""
    mallinfo = getattr(ctypes.CDLL(None), "mallinfo2", None) if sys.platform == "linux" else None
    if mallinfo is None:
        pytest.skip("needs glibc 2.33, to count the heap's bytes")
    mallinfo.restype = MallocInfo

    def measure():
        gc.collect()
        heap = mallinfo()
        return {
            "heap bytes": heap.used + heap.mapped,
            "Python objects": sys.getallocatedblocks(),
            "device bytes": (jax.devices()[0].memory_stats() or {}).get("bytes_in_use", 0),
        }

    return measure


def five_calls(ops, x, offsets, cu_seqlens):
    """The first result equals `x`."""
    tiles = ops.tile_load(x, offsets, (2,))
    x = ops.tile_store(x, tiles, offsets)
    x = ops.ragged_store(x, ops.ragged_load(x, cu_seqlens, 8), cu_seqlens)
    return x, ops.tile_add(x, tiles, offsets)


STEPS_PER_ROUND = 200
# Below what one lost block or object in each `five_calls` would add.
BOUNDS_PER_STEP = {"heap bytes": 16, "Python objects": 0.5, "device bytes": 128}


def growth_per_step(memory_in_use, implementation, jitted, rounds):
    """The median round's, since JAX's own bookkeeping on a GPU grows and is freed in bursts."""
    step = functools.partial(five_calls, package(implementation))
    start = jnp.ones((16, 128))
    indices = [(np.int32([[i], [7]]), np.int32([0, i, 16])) for i in range(16)]
    if jitted:
        # Without command buffers, every call reaches its handler.
        step = jax.jit(step, compiler_options={"xla_gpu_enable_command_buffer": ""})
        indices = jax.device_put(indices)

    readings = []
    for _ in range(rounds + 1):
        x = start
        for turn in range(STEPS_PER_ROUND):
            x, _ = step(x, *indices[turn % len(indices)])
        assert_same_bits(x, start)
        readings.append(memory_in_use())
    return {
        kind: np.median(np.diff([reading[kind] for reading in readings])) / STEPS_PER_ROUND
        for kind in BOUNDS_PER_STEP
    }


@pytest.mark.parametrize(("jitted", "calls"), [(True, 100_000), (False, 10_000)])
def test_memory_grows_no_more_than_with_plain_jax(memory_in_use, jitted, calls):
    ours = growth_per_step(memory_in_use, "ffi", jitted, calls // 5 // STEPS_PER_ROUND)
    plain = growth_per_step(memory_in_use, "xla", jitted, 10)
    for kind, bound in BOUNDS_PER_STEP.items():
        # JAX's eager calls on a GPU grow the heap themselves, by an amount that varies a little.
        allowed = 1.1 * max(plain[kind], 0) + bound
        assert ours[kind] <= allowed, f"{ours}, and {plain} without the kernels"
