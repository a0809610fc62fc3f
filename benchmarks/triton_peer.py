"""A tuned Triton kernel as a second peer for head-major ragged tiles."""

import argparse
import itertools
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import jax

from benchmarks import compare, report
from benchmarks.build import build
from benchmarks.compiled import CompiledCase
from benchmarks.results import Row
from benchmarks.runner import compile_cases, recording_errors, without_peers
from benchmarks.timing import Timing, measure, on_gpu
from benchmarks.workloads import RowWorkload, Workload, select

HEADS_PER_PROGRAM = (1, 2, 4, 8)
WARPS = (4, 8)


def _reason_to_skip() -> str | None:
    if missing := [name for name in ("triton", "torch") if find_spec(name) is None]:
        return f"it needs {' and '.join(missing)}"
    return None if on_gpu() else "it needs a GPU"


def _is_supported(workload: Workload) -> bool:
    if not (isinstance(workload, RowWorkload) and workload.is_tiled and len(workload.row) == 2):
        return False
    return workload.height.bit_count() == workload.row[1].bit_count() == 1


def _time_configurations(compiled: CompiledCase, load: bool) -> dict[str, Timing]:
    """Checks and times each configuration, on tensors that share JAX's memory."""
    import torch

    from benchmarks.triton_kernels import move_tiles

    arguments = compiled.arguments()
    expected = jax.block_until_ready(jax.jit(compiled.case.reference)(*arguments))
    source, cu, expected = (torch.from_dlpack(each) for each in (*arguments, expected))
    result = torch.empty_like(expected)
    packed, tiles = (source, result) if load else (result, source)

    def call(group: int, warps: int) -> None:
        move_tiles(packed, tiles, cu, load=load, group=group, warps=warps)
        # JAX's markers run on another stream, and must not overtake these kernels.
        if result.is_cuda:
            torch.cuda.synchronize()

    calls = {
        f"triton_{group}_heads_{warps}_warps": partial(call, group, warps)
        for group, warps in itertools.product(HEADS_PER_PROGRAM, WARPS)
        if tiles.shape[1] % group == 0
    }
    for name, configured in calls.items():
        result.fill_(float("nan"))
        configured()
        if not torch.equal(result, expected):
            raise ValueError(f"{name} gave a wrong result")
    return dict(zip(calls, measure(list(calls.values())), strict=True))


def _cells(row: Row) -> dict[str, str]:
    best = row.peers.get(row.best_peer)
    return {
        "workload": row.name,
        "floor": report.microseconds(row.floor_us),
        "ours": report.microseconds(row.our_us) or "FAILED",
        "Triton": report.microseconds(row.peer_us) or "FAILED",
        "without its plan": report.microseconds(best and max(best.kernels_us.values())),
        "speed-up": f"{row.speed_up:.2f}" if row.speed_up else "",
        "configuration": row.best_peer or "",
    }


def main(options: argparse.Namespace) -> int:
    """Time the kda_* workloads beside a tuned Triton kernel, its planning included."""
    if reason := _reason_to_skip():
        print(f"Skipped the Triton peer: {reason}.")
        return 0
    workloads = list(filter(_is_supported, select(options.names or ["kda_*"], options.scale)))
    if not workloads:
        print("The Triton peer takes ragged tiles of [heads, width] rows, in powers of two.")
        return 1
    cases = [without_peers(build(w, implementation=options.implementation)) for w in workloads]
    run = compare.run_and_save(cases, options)
    data_only = compile_cases([replace(case, forms=()) for case in cases])
    for workload, compiled, row in zip(workloads, data_only, run.rows, strict=True):
        with recording_errors(row, "triton"):
            row.peers = _time_configurations(compiled, workload.reads_packed)
        row.failed |= not row.peers
        if options.json:
            run.save(options.json)
    return compare.conclude(run, [report.format_table([_cells(r) for r in run.rows])], options)
